// Groups a fabric's nodes until it is readable, and places them.

export const WIDTH = 1400;
export const HEIGHT = 440;

/** Up to this many nodes are all drawn. */
const UNGROUPED_MAX = 80;

/** How much more of a row a pod takes when it is open. */
const OPEN_POD_WEIGHT = 24;

/**
 * @typedef {object} Member
 * @property {FabricNode} node
 * @property {Member[]} neighbours
 * @property {number} tier hops from the nearest host
 * @property {string} pod
 * @property {string} order
 *
 * @typedef {object} Vertex one node, or the nodes of one tier of a pod
 * @property {string} key
 * @property {string} pod
 * @property {number} tier
 * @property {FabricNode[]} nodes
 * @property {number} x
 * @property {number} y
 * @property {number} room the width that it may take
 *
 * @typedef {{key: string, source: Vertex, target: Vertex, cables: Cable[]}} Edge
 */

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {Topology} topology */
function findTiers({ nodes, links }) {
	/** @type {Member[]} */
	const members = nodes.map((node) => ({ node, neighbours: [], tier: node.is_switch ? Infinity : 0, pod: "", order: node.name }));
	for (const link of links) {
		const [a, b] = link.nodes.map((at) => members[at]);
		if (!a || !b) continue;
		a.neighbours.push(b);
		b.neighbours.push(a);
	}
	const queue = members.filter(({ tier }) => tier === 0);
	for (const member of queue) {
		for (const next of member.neighbours.filter(({ tier }) => tier === Infinity)) {
			next.tier = member.tier + 1;
			queue.push(next);
		}
	}
	for (const member of members) {
		if (member.tier === Infinity) member.tier = 1;
		if (member.tier === 0) member.order = `${member.neighbours[0]?.node.name} ${member.node.name}`;
	}
	return members;
}

/**
 * A pod is what still hangs together without the top tier, and is named after its first member. In
 * a fabric with no tier above the hosts' switches, it is a switch and its hosts.
 * @param {Member[]} sorted @param {number} top
 */
function findPods(sorted, top) {
	/** @type {(from: Member, to: Member) => boolean} */
	const joins = (from, to) => (top > 1 ? to.tier < top : from.tier !== to.tier);
	for (const first of sorted) {
		if (first.pod) continue;
		const isTop = top > 1 && first.tier === top;
		first.pod = isTop ? "top" : `pod ${first.node.id}`;
		const queue = isTop ? [] : [first];
		for (const member of queue) {
			for (const next of member.neighbours) {
				if (next.pod || !joins(member, next)) continue;
				next.pod = first.pod;
				queue.push(next);
			}
		}
	}
}

/** @template Item @param {Item[]} items @param {(item: Item) => string | number} keyOf */
function groupBy(items, keyOf) {
	/** @type {Map<string | number, Item[]>} */
	const groups = new Map();
	for (const item of items) {
		if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
		groups.get(keyOf(item))?.push(item);
	}
	return [...groups.values()];
}

/** @param {Vertex[]} vertices @param {number} left @param {number} width @param {number} top */
function placeRows(vertices, left, width, top) {
	for (const row of groupBy(vertices, ({ tier }) => tier)) {
		row.forEach((vertex, at) => {
			vertex.room = width / row.length;
			vertex.x = left + (at + 0.5) * vertex.room;
			vertex.y = HEIGHT - 30 - (vertex.tier / Math.max(top, 1)) * (HEIGHT - 60);
		});
	}
}

/** Each pod has a column, under the top tier. @param {Vertex[]} vertices @param {number} top */
function placeTree(vertices, top) {
	const pods = groupBy(vertices.filter(({ pod }) => pod !== "top"), ({ pod }) => pod);
	const weights = pods.map((pod) => Math.min(Math.max(pod.filter(({ tier }) => !tier).length, 1), OPEN_POD_WEIGHT));
	const unit = WIDTH / d3.sum(weights);
	let left = 0;
	pods.forEach((pod, at) => {
		const width = unit * (weights[at] ?? 1);
		placeRows(pod, left, width, top);
		left += width;
	});
	placeRows(vertices.filter(({ pod }) => pod === "top"), 0, WIDTH, top);
}

/** For a torus, a dragonfly and the like. The result is the same each time. @param {Vertex[]} vertices @param {Edge[]} edges */
function placeMesh(vertices, edges) {
	for (const vertex of vertices) Object.assign(vertex, { x: NaN, y: NaN, room: WIDTH / 3 / Math.sqrt(vertices.length) });
	const simulation = d3.forceSimulation(vertices).force("charge", d3.forceManyBody())
		.force("cables", d3.forceLink(edges)).force("x", d3.forceX().strength(0.02))
		.force("y", d3.forceY().strength(0.02)).stop();
	for (let step = 0; step < 150; step++) simulation.tick();
	for (const [axis, size] of /** @type {const} */ ([["x", WIDTH], ["y", HEIGHT]])) {
		const values = vertices.map((vertex) => vertex[axis]);
		const scale = d3.scaleLinear().domain([Math.min(...values), Math.max(...values)]).range([50, size - 50]);
		for (const vertex of vertices) vertex[axis] = scale(vertex[axis]) ?? 0;
	}
}

/** @param {Topology} topology @param {Set<string>} openPods */
export function layOut(topology, openPods) {
	const members = findTiers(topology);
	const sorted = [...members].sort((a, b) => a.tier - b.tier || byName(a.order, b.order));
	const top = sorted.at(-1)?.tier ?? 0;
	/** @type {Map<string, Vertex>} */
	const vertices = new Map();
	/** @type {Map<Member | undefined, Vertex>} */
	const vertexOf = new Map();
	/** @type {Map<string, Edge>} */
	const edges = new Map();

	findPods(sorted, top);
	sorted.forEach((member, at) => {
		const { pod, tier, node } = member;
		const key = members.length <= UNGROUPED_MAX || openPods.has(pod) ? `node ${at}` : `${pod} ${tier}`;
		const vertex = vertices.get(key) ?? { key, pod, tier, nodes: [], x: 0, y: 0, room: 0 };
		vertex.nodes.push(node);
		vertices.set(key, vertex);
		vertexOf.set(member, vertex);
	});
	for (const cable of topology.links) {
		const [source, target] = cable.nodes.map((at) => vertexOf.get(members[at]));
		if (!source || !target || source === target) continue;
		const key = [source.key, target.key].sort().join(" to ");
		const edge = edges.get(key) ?? { key, source, target, cables: [] };
		edge.cables.push(cable);
		edges.set(key, edge);
	}
	const graph = { vertices: [...vertices.values()], edges: [...edges.values()] };
	if (top === 1 && sorted.filter(({ tier }) => tier).length > 1) placeMesh(graph.vertices, graph.edges);
	else placeTree(graph.vertices, top);
	return graph;
}
