// The topology map. A line that stands for several cables shows the worst of them, or of those
// that are marked.
import { address, make } from "./dom.js";
import { share, words } from "./format.js";
import { HEIGHT, WIDTH, layOut } from "./layout.js";
import { isDamage } from "./tables.js";

/** @typedef {import("./layout.js").Vertex} Vertex */
/** @typedef {import("./layout.js").Edge} Edge */

const COLOURS = { damage: "#d62828", warning: "#f08c00", unknown: "#9aa3af" };
const LETTER_WIDTH = 6.5;
const UPRIGHT_HEIGHT = 58;

/** @param {number} load */
function loadColour(load) {
	return d3.interpolateRgb("#c3d3e6", "#0b3fa8")(Math.sqrt(Math.min(load, 1)));
}

/** Loads are at most 1, so any alert outranks them. @param {Cable} cable */
function severity(cable) {
	if (cable.alerts.length) return cable.alerts.some(isDamage) ? 3 + Number(cable.state !== "active") : 2;
	return Math.min(cable.load ?? -1, 1);
}

/** @param {Edge} edge */
function worst(edge) {
	return edge.cables.reduce((a, b) => (severity(b) > severity(a) ? b : a));
}

/** @param {Cable} cable */
function cableColour(cable) {
	if (cable.alerts.length) return cable.alerts.some(isDamage) ? COLOURS.damage : COLOURS.warning;
	return cable.load === null ? COLOURS.unknown : loadColour(cable.load);
}

/** @param {Vertex} vertex */
function vertexName({ nodes }) {
	const [first] = nodes;
	if (nodes.length > 1) return `${nodes.length} ${first?.is_switch ? "switches" : "hosts"}`;
	return (first?.is_switch ? first.name : first?.id) ?? "";
}

/** @param {Vertex} vertex */
function vertexTitle(vertex) {
	const { nodes } = vertex;
	const silent = nodes.filter(({ answers }) => !answers).length;
	const range = nodes.length > 1 ? `, ${nodes[0]?.name} to ${nodes.at(-1)?.name}` : "";
	return `${vertexName(vertex)}${range}${silent ? `; ${silent} not answering` : ""}`;
}

/** @param {Edge} edge */
function edgeTitle(edge) {
	const cable = worst(edge);
	const bundle = edge.cables.length > 1 ? `${edge.cables.length} cables, the worst: ` : "";
	const state = [cable.state, `load ${share(cable.load)}`, ...cable.alerts.map(words)].join(", ");
	return `${vertexName(edge.source)} – ${vertexName(edge.target)}\n${bundle}${state}`;
}

/** A name with little room stands upright, and is then shrunk, to be read by zooming. @param {Vertex} vertex */
function vertexShape(vertex) {
	const length = LETTER_WIDTH * vertexName(vertex).length + 12;
	const room = 0.92 * vertex.room;
	if (room >= 0.8 * length || room >= UPRIGHT_HEIGHT) {
		const width = Math.min(room, length);
		return { width, height: 24, label: `scale(${width / length})` };
	}
	const scale = Math.min(UPRIGHT_HEIGHT / length, room / 11, 1);
	return { width: Math.min(room, 24), height: scale * length, label: `rotate(-90) scale(${scale})` };
}

function legend() {
	/** @type {[string, string][]} */
	const keys = [["idle", loadColour(0)], ["25% load", loadColour(0.25)], ["full", loadColour(1)],
		["congested or narrow", COLOURS.warning], ["errors; dashed: down", COLOURS.damage], ["dotted: unknown", COLOURS.unknown]];
	return make("div", { className: "legend" }, keys.map(([text, colour]) => {
		const swatch = make("i", {});
		swatch.style.background = colour;
		return make("span", {}, swatch, text);
	}), make("span", {}, "Click a group to open it, or a node or a link for its view. Scroll to zoom."));
}

export function topologyMap() {
	const svg = d3.create("svg").attr("class", "map").attr("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
	const scene = svg.append("g");
	const edgeLayer = scene.append("g");
	const vertexLayer = scene.append("g");
	/** @type {Set<string>} */
	const openPods = new Set();
	const close = make("button", { hidden: true }, "Close the groups");
	/** @type {import("d3").ZoomBehavior<SVGSVGElement, undefined>} */
	const zoom = d3.zoom();

	svg.call(zoom.scaleExtent([1, 40]).translateExtent([[0, 0], [WIDTH, HEIGHT]])
		.on("zoom", () => scene.attr("transform", d3.event.transform)));

	/** @param {Edge[]} bundles @param {Set<string> | null} marked */
	function drawEdges(bundles, marked) {
		/** @param {Cable} cable */
		const isOnMark = ({ ports }) => ports.some((port) => marked?.has(port));
		/** @param {Edge} edge */
		const isMarked = (edge) => edge.cables.some(isOnMark);
		const edges = bundles.map((edge) => (isMarked(edge) ? { ...edge, cables: edge.cables.filter(isOnMark) } : edge));
		const lines = edgeLayer.selectAll("line").data(edges.sort((a, b) => severity(worst(a)) - severity(worst(b))))
			.join((entering) => entering.append("line").call((line) => line.append("title")));
		lines.attr("x1", ({ source }) => source.x).attr("y1", ({ source }) => source.y)
			.attr("x2", ({ target }) => target.x).attr("y2", ({ target }) => target.y)
			.attr("vector-effect", "non-scaling-stroke")
			.attr("stroke", (edge) => cableColour(worst(edge)))
			.attr("stroke-width", (edge) => (isMarked(edge) ? 6 : 2 + Math.min(Math.max(severity(worst(edge)), 0), 1) * 2))
			.classed("down", (edge) => ["down", "trained"].includes(worst(edge).state))
			.classed("unknown", (edge) => severity(worst(edge)) < 0)
			.classed("aside", (edge) => marked !== null && !isMarked(edge))
			.on("click", (edge) => location.assign(address("link", { port: worst(edge).ports[0] })))
			.select("title").text(edgeTitle);
	}

	/** @param {Vertex[]} vertices @param {() => void} redraw */
	function drawVertices(vertices, redraw) {
		const boxes = vertexLayer.selectAll("g").data(vertices).join((entering) => {
			const box = entering.append("g");
			box.append("rect").attr("rx", 3).attr("vector-effect", "non-scaling-stroke");
			box.append("text");
			box.append("title");
			return box;
		});
		boxes.attr("class", "vertex").attr("transform", ({ x, y }) => `translate(${x} ${y})`)
			.classed("switch", ({ tier }) => tier > 0)
			.classed("group", ({ nodes }) => nodes.length > 1)
			.classed("silent", ({ nodes }) => nodes.some(({ answers }) => !answers))
			.on("click", ({ nodes, pod }) => {
				if (nodes.length === 1) return location.assign(address("node", { node: nodes[0]?.id ?? "" }));
				openPods.add(pod);
				redraw();
			});
		boxes.select("rect").datum(vertexShape).attr("width", ({ width }) => width).attr("height", ({ height }) => height)
			.attr("x", ({ width }) => -width / 2).attr("y", ({ height }) => -height / 2);
		boxes.select("text").text(vertexName).attr("transform", (vertex) => vertexShape(vertex).label);
		boxes.select("title").text(vertexTitle);
	}

	/** @param {Topology} topology @param {Set<string> | null} marked ports whose cables stand out */
	function draw(topology, marked) {
		const { vertices, edges } = layOut(topology, openPods);
		drawEdges(edges, marked);
		drawVertices(vertices, () => draw(topology, marked));
		close.hidden = !openPods.size;
		close.onclick = () => {
			openPods.clear();
			draw(topology, marked);
		};
	}
	return { parts: [svg.node(), legend()], close, draw };
}
