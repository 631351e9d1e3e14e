import js from "@eslint/js";

export default [
	js.configs.recommended,
	{
		rules: {
			// tsc knows the browser's names and the libraries'.
			"no-undef": "off",
			eqeqeq: "error",
			"no-eval": "error",
			"no-shadow": "error",
			"no-var": "error",
			"prefer-const": "error",
			"no-restricted-syntax": ["error", {
				selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML|html)$/]",
				message: "Names come from users, so nothing may be parsed as markup.",
			}],
		},
	},
];
