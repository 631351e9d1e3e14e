// Builds the page. Strings only ever become text nodes, so no name can be taken for markup.

const ROWS_SHOWN = 200;

/** @param {Content} content @returns {(Node | string)[]} */
function flatten(content) {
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

/** Leaves what has not changed alone, and with it a selection or a click. @param {Element} parent @param {...Content} content */
export function fill(parent, ...content) {
	const wanted = /** @type {Element} */ (parent.cloneNode());
	wanted.append(...flatten(content));
	if (!wanted.isEqualNode(parent)) parent.replaceChildren(...wanted.childNodes);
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

/**
 * @template Row
 * @typedef {[heading: string, cell: (row: Row) => Content, className?: "number"]} Column
 */

/**
 * Null if there are no rows.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(rows, columns) {
	if (!rows.length) return null;
	const headings = columns.map(([heading, , className = ""]) => make("th", { className }, heading));
	const body = rows.slice(0, ROWS_SHOWN).map((row) =>
		make("tr", {}, columns.map(([, cell, className = ""]) => make("td", { className }, cell(row)))));
	return [
		make("table", {}, make("thead", {}, make("tr", {}, headings)), make("tbody", {}, body)),
		rows.length > ROWS_SHOWN ? note(`The first ${ROWS_SHOWN} of ${rows.length}.`) : null,
	];
}

/** A titled box, hidden while it has nothing to show. @param {string} title @param {string} className */
export function panel(title, className = "") {
	const body = make("div", {});
	const element = make("section", { className, hidden: true }, title ? make("h2", {}, title) : null, body);
	return {
		element,
		/** @param {...Content} content */
		show(...content) {
			element.hidden = !flatten(content).length;
			fill(body, content);
		},
	};
}

/** A box to narrow a table with. @param {string} placeholder @param {() => void} changed */
export function filterBox(placeholder, changed) {
	const element = make("input", { type: "search", placeholder, ariaLabel: placeholder, oninput: changed });
	return {
		element,
		/** @param {...string} texts */
		accepts: (...texts) => texts.some((text) => text.toLowerCase().includes(element.value.toLowerCase())),
	};
}
