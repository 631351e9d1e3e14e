// Asks the monitor.

/** The monitor has answered, and said no. */
export class Refusal extends Error {
	/** @param {number} status @param {string} reason */
	constructor(status, reason) {
		super(reason);
		this.status = status;
	}
}

/** Nothing has answered, or something other than the monitor. */
export class Unreachable extends Error {}

export const session = { scope: "node", clockOffset: 0 };

/** The monitor's time in seconds since 1970, whatever the browser's clock says. */
export function now() {
	return Date.now() / 1000 + session.clockOffset;
}

/** Has the open view ask again at once. */
export function askAgain() {
	window.dispatchEvent(new Event("askagain"));
}

/** @returns {Record<string, string>} */
function credentials() {
	const token = sessionStorage.getItem("token");
	if (token === null) return {};
	// Anything else is no monitor's token, and may not even fit in a header.
	if (!/^[!-~]{1,256}$/.test(token)) throw new Refusal(401, "malformed token");
	return { Authorization: `Bearer ${token}` };
}

/** @param {string} url @param {number} seconds */
async function fetchText(url, seconds) {
	const headers = credentials();
	const signal = AbortSignal.timeout(1000 * seconds);
	try {
		const response = await fetch(url, { headers, signal });
		return { status: response.status, text: await response.text() };
	} catch {
		throw new Unreachable(signal.aborted ? "it does not answer" : "the connection failed");
	}
}

/** @param {string} text */
function parse(text) {
	try {
		return JSON.parse(text);
	} catch {
		return null;
	}
}

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Record<string, string>} parameters
 * @param {number} seconds to wait for the answer
 * @returns {Promise<Routes[Route]>}
 */
export async function ask(route, parameters = {}, seconds = 30) {
	const query = new URLSearchParams({ ...parameters, scope: session.scope });
	const { status, text } = await fetchText(`api/v1/${route}?${query}`, seconds);
	const body = parse(text);
	if (!body?.version) throw new Unreachable(`something else answers in its place, with status ${status}`);
	if (status !== 200) throw new Refusal(status, body.error);
	return body;
}
