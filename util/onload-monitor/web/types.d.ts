// The answers of /api/v1/, as far as the page uses them. Null is always "unknown", never zero.
declare const Chart: typeof import("chart.js").Chart;

type Measure = number | null;
type Content = Node | string | null | Content[];

interface Traffic {
	tx_messages: number;
	tx_bytes: number;
	rx_messages: number;
	rx_bytes: number;
}

interface Rates {
	tx_rate: Measure;
	rx_rate: Measure;
}

interface Calls {
	calls: number;
	bytes: number;
	seconds: number;
}

interface Activity extends Traffic, Rates {
	running: number;
	unknown?: boolean;
	resends: number;
	stalls: number;
	buffer_bytes: number;
	pinned_bytes: number;
	posted_receives: number;
	unexpected_messages: number;
	pending_operations: number;
	engine_share: Measure;
	stalled_seconds: Measure;
	collectives?: number;
	collective_failures?: number;
	displaced_peers?: number;
	fallbacks: Record<string, number>;
}

interface Breakdown {
	/** A job of an earlier release has none. */
	rails?: Record<string, Record<string, number>>;
	links: Record<string, { classes: Record<string, Traffic> }>;
	sizes: { from: number; messages: number }[];
	mpi: { groups: Record<string, Calls>; functions: Record<string, Calls> } | null;
}

interface JobName {
	key: string;
	id: string;
	user: string;
	name: string;
	ended?: Measure;
}

interface Job extends JobName, Activity {
	launcher: string;
	size: Measure;
	started: number;
	ended: Measure;
	partial?: boolean;
	incomplete?: boolean;
}

interface JobView extends Job, Breakdown {
	ranks: Rank[];
	ports: (Port & { job_bytes: number; job_rate: Measure })[];
	port_count: number;
	matrix: Matrix;
}

interface Matrix {
	unit: string;
	labels: string[];
	bytes: number[][];
}

interface Waiting {
	text: string;
	tag: string;
	ignore: string;
	bytes: number;
	seconds: number;
}

interface Rank extends Activity {
	rank: Measure;
	host: string;
	pid: Measure;
	engine_cpu: Measure;
	device: string | null;
	incomplete: boolean;
	call: { name: string; seconds: number } | null;
	waits_for?: string | null;
	in_collective?: boolean;
	waiting: Waiting[];
}

interface RankView extends Rank, Breakdown {
	job: JobName;
	peers: (Traffic & Rates & { rank: Measure; host: string; link: string })[];
}

interface PortName {
	id: string;
	name: string;
	node: string;
}

interface Port extends PortName, Rates {
	series: string;
	peer: PortName | null;
	state: string;
	lanes: Measure;
	expected_lanes: Measure;
	capacity: Measure;
	load: Measure;
	congestion_rate: Measure;
	error_rate: Measure;
}

interface Counter {
	meaning: string;
	value: Measure;
	rate: Measure;
	saturated: boolean;
}

interface Pair {
	from_rank: Measure;
	from_host: string;
	to_rank: Measure;
	to_host: string;
	bytes: number;
	rate: Measure;
}

interface Page {
	total: number;
}

interface LinkView {
	page: Page;
	incomplete: boolean;
	ends: [Port & { counters: Record<string, Counter> }, ...(Port & { counters: Record<string, Counter> })[]];
	jobs: (JobName & { out_bytes: number; in_bytes: number; out_rate: Measure; in_rate: Measure; pairs: Pair[] })[];
	alerts: Alert[];
}

interface Alert {
	kind: string;
	subject: string;
	monitor: string;
	text: string;
	port?: string;
	user?: string;
	rank?: number;
	pid?: number;
	more_alerts?: number;
	more_jobs?: boolean;
	value: Measure;
	raised: number;
	cleared?: number;
	jobs: JobName[];
}

interface FabricNode {
	id: string;
	name: string;
	is_switch: boolean;
	answers: boolean;
}

interface Cable {
	ports: [string, string];
	nodes: [number, number];
	state: string;
	load: Measure;
	alerts: string[];
}

interface Topology {
	nodes: FabricNode[];
	links: Cable[];
	adapters: Port[];
}

interface Routes {
	status: {
		host: string;
		only_user: string | null;
		time: number;
		sampled_at: number;
		cluster_read_at: Measure;
		subnet: object | null;
		refused_files: number;
		interval: number;
		has_cluster: boolean;
		alerts: number;
		problems: { sweep: string | null; cluster: string | null; history: string | null };
	};
	jobs: { jobs: Job[]; past: Job[]; page: Page };
	job: JobView;
	rank: RankView;
	nodes: { nodes: (Rates & { host: string; running: number; unknown?: boolean; jobs: Record<string, JobName>; port?: Port })[]; switches: FabricNode[] };
	node: { name: string; is_switch: boolean; ranks: (Rank & { job: JobName })[]; ports: Port[] };
	link: LinkView;
	route: { arrives: boolean; hops: Port[] };
	topology: Topology;
	alerts: { active: Alert[]; past: Alert[]; page: Page };
	history: { from: number; to: number; points: [number, ...Measure[]][] };
}

// What is built once when a view is opened, and how it is then kept up to date.
interface View {
	parts: HTMLElement[];
	refresh(): Promise<void>;
}
