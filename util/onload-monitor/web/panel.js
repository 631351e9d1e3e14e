// Boxes, and the tables in them. A long table comes in pages, with its total and a filter.
import { askAgain } from "./api.js";
import { fill, flatten, make, note } from "./dom.js";
import { count } from "./format.js";

const PAGE_ROWS = 200;

/**
 * @template Row
 * @typedef {[heading: string, cell: (row: Row) => Content, className?: "number"]} Column
 */

/** @template Row */
class Table {
	/** @param {Row[]} rows @param {Column<Row>[]} columns */
	constructor(rows, columns) {
		this.rows = rows;
		this.columns = columns;
	}

	/** The rows with this text in a column that is no number. @param {string} text in lower case */
	matching(text) {
		const searched = this.columns.filter(([, , className]) => className !== "number");
		return this.rows.filter((row) => !text || searched.some(([, cell]) =>
			make("td", {}, cell(row)).textContent?.toLowerCase().includes(text)));
	}

	/** @param {Row[]} rows */
	draw(rows) {
		const headings = this.columns.map(([heading, , className = ""]) => make("th", { className }, heading));
		const body = rows.map((row) =>
			make("tr", {}, this.columns.map(([, cell, className = ""]) => make("td", { className }, cell(row)))));
		return make("table", {}, make("thead", {}, make("tr", {}, headings)), make("tbody", {}, body));
	}
}

/**
 * For a panel to show. Null if there are no rows.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(rows, columns) {
	return rows.length ? new Table(rows, columns) : null;
}

/** A box to narrow tables with. @param {string} placeholder */
export function filterBox(placeholder) {
	const element = make("input", { type: "search", placeholder, ariaLabel: placeholder });
	const text = () => element.value.trim();
	return {
		element,
		text,
		/** @param {...string} texts */
		accepts: (...texts) => texts.some((each) => each.toLowerCase().includes(text().toLowerCase())),
	};
}

/** @param {ReturnType<typeof filterBox>} filter @param {() => void} moved */
function pager(filter, moved) {
	let offset = 0;
	/** @param {number} to */
	const move = (to) => {
		offset = to;
		moved();
	};
	const previous = make("button", { onclick: () => move(Math.max(offset - PAGE_ROWS, 0)) }, "Previous");
	const next = make("button", { onclick: () => move(offset + PAGE_ROWS) }, "Next");
	const position = make("span", {});
	filter.element.addEventListener("input", () => move(0));
	return {
		parts: [position, previous, next],
		offset: () => offset,
		/** Steps back if the list has shrunk, and returns whether it did. @param {number} total */
		fit(total) {
			const last = PAGE_ROWS * Math.max(Math.ceil(total / PAGE_ROWS) - 1, 0);
			const beyond = offset > last;
			offset = Math.min(offset, last);
			fill(position, total ? `${count(offset + 1)} to ${count(Math.min(offset + PAGE_ROWS, total))} of ${count(total)}` : null);
			previous.hidden = next.hidden = !last;
			previous.ariaDisabled = String(!offset);
			next.ariaDisabled = String(offset === last);
			return beyond;
		},
	};
}

/** Fewer rows than this are taken in at a glance. */
const FILTERED_ROWS_MIN = 20;

/**
 * A titled box, hidden while it has nothing to show. It may hold one table.
 * @param {string} title
 * @param {string} className
 * @param {ReturnType<typeof filterBox> | null} shared a filter that the view applies itself
 */
export function panel(title, className = "", shared = null) {
	const filter = shared ?? filterBox("Filter");
	/** @type {(Content | Table<any>)[]} */
	let content = [];
	/** Of a list that the monitor pages and filters. @type {Page | null} */
	let page = null;
	const pages = pager(filter, () => (page || shared ? askAgain() : draw()));
	const controls = make("div", { className: "controls", hidden: true }, shared ? null : filter.element, pages.parts);
	const body = make("div", {});
	const element = make("section", { className, hidden: true }, title ? make("h2", {}, title) : null, controls, body);

	function draw() {
		const listed = content.find((part) => part instanceof Table);
		const own = shared ? "" : filter.text();
		const rows = listed?.matching(page ? "" : own.toLowerCase()) ?? [];
		const total = page?.total ?? rows.length;
		if (pages.fit(total) && page) askAgain();
		const shown = page ? rows : rows.slice(pages.offset(), pages.offset() + PAGE_ROWS);
		const parts = own && !total ? [note("Nothing matches the filter.")]
			: content.map((part) => (part instanceof Table ? part.draw(shown) : part));
		controls.hidden = !own && total < FILTERED_ROWS_MIN && !controls.contains(document.activeElement);
		element.hidden = !flatten(parts).length;
		fill(body, parts);
	}
	return {
		element,
		/** What to ask the monitor for, if it pages the list. */
		selection: () => ({ find: filter.text(), offset: String(pages.offset()), limit: String(PAGE_ROWS) }),
		/** @param {...(Content | Table<any>)} parts */
		show(...parts) {
			content = parts;
			draw();
		},
		/** @param {Page} served @param {...(Content | Table<any>)} parts */
		showPage(served, ...parts) {
			page = served;
			content = parts;
			draw();
		},
	};
}
