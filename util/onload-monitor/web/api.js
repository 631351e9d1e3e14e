// Asks the monitor.

export class Refusal extends Error {
	/** @param {number} status @param {string} reason */
	constructor(status, reason) {
		super(reason);
		this.status = status;
	}
}

export const session = { scope: "node" };

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Record<string, string>} parameters
 * @returns {Promise<Routes[Route]>}
 */
export async function ask(route, parameters = {}) {
	const token = sessionStorage.getItem("token");
	const query = new URLSearchParams({ ...parameters, scope: session.scope });
	const response = await fetch(`api/v1/${route}?${query}`, {
		headers: token ? { Authorization: `Bearer ${token}` } : {},
	});
	const body = await response.json();
	if (!response.ok) throw new Refusal(response.status, body.error);
	return body;
}
