// Rates over time and message sizes, with Chart.js; the heat map, with D3.
import { ask, askAgain, now } from "./api.js";
import { make } from "./dom.js";
import { bytes, count, moment, rate } from "./format.js";

/** @type {[string, number][]} */
const RANGES = [["2 minutes", 120], ["15 minutes", 900], ["hour", 3600], ["day", 86400], ["week", 604800]];

/** Each draws one column of the history. */
export const TRAFFIC = { format: rate, lines: [
	{ column: 1, label: "Sent", colour: "#2563c9" },
	{ column: 2, label: "Received", colour: "#2f9e77" },
] };
export const TROUBLE = { format: count, lines: [
	{ column: 3, label: "Congestion/s", colour: "#e08a00" },
	{ column: 4, label: "Errors/s", colour: "#c92a2a" },
] };

/** When a view is closed. */
export function destroyCharts() {
	for (const chart of Object.values(Chart.instances)) chart.destroy();
}

/** @param {string} title @param {Content} controls */
function chartPanel(title, controls) {
	const canvas = make("canvas", { role: "img", ariaLabel: title });
	const element = make("section", { className: "half" }, make("h2", {}, title), controls,
		make("div", { className: "chart" }, canvas));
	return { canvas, element };
}

/** @param {string} title @param {typeof TRAFFIC} kind */
export function historyChart(title, kind) {
	const range = make("select", { onchange: askAgain }, RANGES.map(([name, seconds]) => make("option", { value: String(seconds) }, name)));
	const until = make("input", { type: "datetime-local", step: "1", onchange: askAgain });
	const { canvas, element } = chartPanel(title, make("div", { className: "controls" },
		make("label", {}, "The last ", range), make("label", {}, "before ", until)));
	/** @param {string | number} seconds */
	const clock = (seconds) => moment(Number(seconds)).slice(...(Number(range.value) > 3600 ? [5, 16] : [11]));
	/** @type {import("chart.js").Chart<"line", {x: number, y: number}[]>} */
	const chart = new Chart(canvas, {
		type: "line",
		data: { datasets: [] },
		options: {
			animation: false,
			maintainAspectRatio: false,
			interaction: { mode: "index", intersect: false },
			scales: {
				x: { type: "linear", ticks: { callback: clock, maxTicksLimit: 6, includeBounds: false } },
				y: { min: 0, suggestedMax: 1, ticks: { callback: (value) => kind.format(Number(value)) } },
			},
			plugins: {
				legend: { position: "bottom", labels: { boxHeight: 1 } },
				tooltip: { callbacks: {
					title: ([item]) => (item ? moment(item.parsed.x) : ""),
					label: (item) => `${item.dataset.label}: ${kind.format(item.parsed.y)}`,
				} },
			},
		},
	});
	chart.data.datasets = kind.lines.map(({ label, colour }) =>
		({ label, data: [], borderColor: colour, backgroundColor: colour, borderWidth: 1.5, pointRadius: 1 }));

	/** @param {string} series @param {string} subject @param {Measure} ended when the subject ended, if it has */
	async function refresh(series, subject, ended = null) {
		const to = until.value ? Date.parse(until.value) / 1000 : (ended ?? now()) + 1;
		const from = to - Number(range.value);
		const { points } = await ask("history", { series, subject, from: String(from), to: String(to), at: String(ended ?? to) });
		if (!chart.canvas) return;
		chart.data.datasets.forEach((dataset, at) => {
			dataset.data = points.map((point) => ({ x: point[0], y: point[kind.lines[at]?.column ?? 0] ?? NaN }));
		});
		Object.assign(chart.options.scales?.x ?? {}, { min: from, max: to });
		// Steps that are powers of two are round in KiB and MiB.
		const highest = d3.max(chart.data.datasets.flatMap(({ data }) => data.map(({ y }) => y))) ?? 0;
		Object.assign(chart.options.scales?.y?.ticks ?? {}, { stepSize: 2 ** Math.ceil(Math.log2(Math.max(highest, 4) / 4)) });
		chart.update();
	}
	return { element, refresh };
}

export function sizeChart() {
	const { canvas, element } = chartPanel("Messages sent, by size", null);
	/** @type {import("chart.js").Chart<"bar", number[], string>} */
	const chart = new Chart(canvas, {
		type: "bar",
		data: { labels: [], datasets: [] },
		options: {
			animation: false,
			maintainAspectRatio: false,
			scales: { y: { ticks: { precision: 0 } } },
			plugins: { legend: { display: false } },
		},
	});
	return {
		element,
		/** @param {Breakdown["sizes"]} sizes */
		show(sizes) {
			element.hidden = !sizes.length;
			if (!chart.canvas) return;
			chart.data = {
				labels: sizes.map(({ from }) => (from ? `≥ ${bytes(from)}` : "empty")),
				datasets: [{ data: sizes.map(({ messages }) => messages), backgroundColor: "#2563c9", maxBarThickness: 40 }],
			};
			chart.update();
		},
	};
}

/** Null if nothing was sent. @param {Matrix} matrix */
export function heatMap({ unit, labels, bytes: rows }) {
	if (!labels.length) return null;
	const side = 256;
	const longest = Math.max(...labels.map((label) => label.length));
	const margin = 26 + 6 * Math.min(longest, 14);
	const cells = rows.flatMap((row, from) => row.map((value, to) => ({ from, to, value }))).filter(({ value }) => value);
	const largest = d3.max(cells, ({ value }) => value) ?? 0;
	/** @param {number} value */
	const colour = (value) => d3.interpolateYlGnBu(0.12 + 0.88 * Math.sqrt(value / (largest || 1)));
	const step = side / labels.length;
	const band = d3.scaleBand().domain(labels).range([0, side]);
	const ticks = labels.filter((_, at) => at % Math.ceil(labels.length / 16) === 0);
	const svg = d3.create("svg").attr("class", "heat").attr("role", "img")
		.attr("viewBox", `${-margin} ${-margin} ${side + margin + 100} ${side + margin + 2}`);

	svg.append("rect").attr("width", side).attr("height", side).attr("fill", "#f4f6f9");
	svg.append("g").selectAll("rect").data(cells).join("rect")
		.attr("x", ({ to }) => to * step).attr("y", ({ from }) => from * step)
		.attr("width", step).attr("height", step).attr("fill", ({ value }) => colour(value))
		.append("title").text(({ from, to, value }) => `${unit} ${labels[from]} → ${labels[to]}: ${bytes(value)}`);
	svg.append("g").call(d3.axisLeft(band).tickValues(ticks).tickSize(0));
	const columns = svg.append("g").call(d3.axisTop(band).tickValues(ticks).tickSize(0));
	if (6 * longest * ticks.length > side / 2)
		columns.selectAll("text").attr("transform", "rotate(-90) translate(4 6)").attr("text-anchor", "start");
	svg.append("text").attr("text-anchor", "middle").attr("x", side / 2).attr("y", 12 - margin).text(`to ${unit}`);
	svg.append("text").attr("text-anchor", "middle").attr("transform", `translate(${12 - margin} ${side / 2}) rotate(-90)`)
		.text(`from ${unit}`);
	[1, 1 / 2, 1 / 4, 1 / 16, 1 / 256].forEach((part, at) => {
		const key = svg.append("g").attr("transform", `translate(${side + 16} ${20 * at})`);
		key.append("rect").attr("width", 14).attr("height", 14).attr("fill", colour(part * largest));
		key.append("text").attr("x", 20).attr("y", 11).text(bytes(Math.round(part * largest)));
	});
	return svg.node();
}
