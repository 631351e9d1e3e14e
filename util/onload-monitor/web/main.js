// Opens the view that the address names, and keeps it up to date.
import { Refusal, ask, session } from "./api.js";
import { destroyCharts } from "./charts.js";
import { alertsView, fabricView, linkView, nodeView, nodesView } from "./fabric-views.js";
import { jobView, jobsView, rankView } from "./job-views.js";

/** @type {Map<string, [tab: string, open: (parameters: URLSearchParams) => View]>} */
const VIEWS = new Map([
	["fabric", ["fabric", fabricView]],
	["link", ["fabric", linkView]],
	["jobs", ["jobs", jobsView]],
	["job", ["jobs", jobView]],
	["rank", ["jobs", rankView]],
	["nodes", ["nodes", nodesView]],
	["node", ["nodes", nodeView]],
	["alerts", ["alerts", alertsView]],
]);

/** @param {string} selector */
function find(selector) {
	return /** @type {HTMLElement & {value: string, checked: boolean}} */ (document.querySelector(selector));
}

/** @param {string} selector @param {string} text hides the element if empty */
function say(selector, text) {
	Object.assign(find(selector), { textContent: text, hidden: !text });
}

/** @type {View | null} */
let view = null;
let timer = 0;
let period = 2000;

/** Returns what is wrong with the monitor, if anything. */
async function refreshStatus() {
	let status = await ask("status");
	const scope = status.has_cluster ? find("#scope").value : "node";
	if (scope !== session.scope) {
		session.scope = scope;
		status = await ask("status");
	}
	period = Math.min(Math.max(1000 * status.interval, 1000), 10000);
	find("#scope-choice").hidden = !status.has_cluster;
	say("#status", status.host);
	say("#alert-count", status.alerts ? String(status.alerts) : "");
	const { cluster, history } = status.problems;
	return [cluster, history && `cannot write the history: ${history}`].filter(Boolean).join("; ");
}

/** @param {View} shown */
async function refresh(shown) {
	let problem;
	let needsToken = false;
	try {
		problem = await refreshStatus();
		await shown.refresh();
	} catch (error) {
		needsToken = error instanceof Refusal && error.status === 401;
		if (needsToken) problem = sessionStorage.getItem("token") ? "That token was refused." : "";
		else problem = error instanceof Refusal ? error.message : `What is shown is not current: ${error}`;
	}
	if (shown !== view) return;
	say("#problem", problem);
	find("#sign-in").hidden = !needsToken;
	find("main").ariaBusy = "false";
	if (!needsToken) schedule(shown);
}

/** @param {View} shown */
function schedule(shown) {
	timer = window.setTimeout(() => (document.hidden || find("#paused").checked ? schedule(shown) : refresh(shown)), period);
}

function open() {
	const [, name = "", query] = /^#\/(\w+)\??(.*)/.exec(location.hash) ?? [];
	const [tab, build] = VIEWS.get(name) ?? ["fabric", fabricView];
	for (const link of document.querySelectorAll("nav a"))
		link.ariaCurrent = link.getAttribute("href") === `#/${tab}` ? "page" : null;
	window.clearTimeout(timer);
	destroyCharts();
	view = build(new URLSearchParams(query));
	find("main").ariaBusy = "true";
	find("main").replaceChildren(...view.parts);
	refresh(view);
}

if ("d3" in window && "Chart" in window) {
	window.onhashchange = find("#scope").onchange = open;
	find("#sign-in").onsubmit = (event) => {
		event.preventDefault();
		sessionStorage.setItem("token", find("#token").value.trim());
		open();
	};
	open();
} else {
	say("#problem", "The monitor's machine lacks D3 or Chart.js: install node-d3 and libjs-chart.js.");
}
