// Builds the page. Strings only ever become text nodes, so no name can be taken for markup.

/** @param {Content} content @returns {(Node | string)[]} */
export function flatten(content) {
	if (content === null) return [];
	return Array.isArray(content) ? content.flatMap(flatten) : [content];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {...Content} content
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...content) {
	const element = document.createElement(tag);
	Object.assign(element, properties);
	element.append(...flatten(content));
	return element;
}

/** @param {Element} parent @param {string} href */
function linksTo(parent, href) {
	return [...parent.querySelectorAll("a")].filter((each) => each.href === href);
}

/**
 * Leaves what has not changed alone, and with it a selection or a click. The keyboard's focus stays
 * with its link, wherever that has moved.
 * @param {Element} parent @param {...Content} content
 */
export function fill(parent, ...content) {
	const wanted = /** @type {Element} */ (parent.cloneNode());
	wanted.append(...flatten(content));
	if (wanted.isEqualNode(parent)) return;
	const focused = document.activeElement;
	const href = focused instanceof HTMLAnchorElement && parent.contains(focused) ? focused.href : "";
	const place = href ? linksTo(parent, href).findIndex((each) => each === focused) : 0;
	parent.replaceChildren(...wanted.childNodes);
	const links = href ? linksTo(parent, href) : [];
	(links[place] ?? links.at(-1))?.focus({ preventScroll: true });
}

/** @param {string} view @param {Record<string, string>} parameters */
export function address(view, parameters) {
	return `#/${view}?${new URLSearchParams(parameters)}`;
}

/** @param {string} text @param {string} view @param {Record<string, string>} parameters */
export function link(text, view, parameters) {
	return make("a", { href: address(view, parameters) }, text);
}

/** @param {string} text @param {string} tone good, warn, bad or nothing */
export function badge(text, tone = "") {
	return make("span", { className: `badge ${tone}` }, text);
}

/** @param {...Content} content */
export function note(...content) {
	return make("p", { className: "note" }, content);
}

/** @param {Content[]} items */
export function commas(items) {
	return items.map((item, at) => [at ? ", " : null, item]);
}

/** @param {[string, Content][]} entries */
export function facts(entries) {
	return make("dl", {}, entries.map(([name, value]) =>
		make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}
