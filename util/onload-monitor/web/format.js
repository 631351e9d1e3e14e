// Numbers as people read them.

export const UNKNOWN = "–";

/** @param {Measure} value */
export function bytes(value) {
	if (value === null) return UNKNOWN;
	const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
	const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
	return `${Number((value / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** @param {Measure} value */
export function rate(value) {
	return value === null ? UNKNOWN : `${bytes(value)}/s`;
}

/** A job of an earlier release lacks some counts. @param {Measure | undefined} value */
export function count(value) {
	return value === null || value === undefined ? UNKNOWN : value.toLocaleString("en", { maximumFractionDigits: 2 });
}

/** A rank, a PID or a CPU. @param {Measure} value */
export function index(value) {
	return value === null ? UNKNOWN : String(value);
}

/** @param {Measure} value */
export function share(value) {
	return value === null ? UNKNOWN : `${Math.round(100 * value)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
	if (seconds < 1) return `${count(1000 * seconds)} ms`;
	if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
	return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {number} seconds since 1970 */
export function moment(seconds) {
	return d3.timeFormat("%Y-%m-%d %H:%M:%S")(new Date(1000 * seconds));
}

/** @param {string} name such as point_to_point */
export function words(name) {
	return name.replaceAll("_", " ");
}
