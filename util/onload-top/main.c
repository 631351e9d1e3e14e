/* onload-top: what this machine's jobs send, and what they wait for. */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <err.h>
#include <getopt.h>
#include <locale.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/parse.h"
#include "config.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/jobs/sampler.h"
#include "util/onload-top/table.h"

#define EXIT_USAGE 2
#define ENDED_JOB_SHOWN_SECONDS 10
#define SIDEWAYS_STEP 16
#define LINE_CHARACTERS_MAX 1024

static const char usage[] =
	"Usage: onload-top [OPTION]...\n"
	"Shows your jobs on this machine, or everybody's when run as root.\n\n"
	"  --view VIEW      jobs, ranks or peers (default: ranks)\n"
	"  --job ID         only this job\n"
	"  --interval TIME  between samples (default: 1s)\n"
	"  --once           print once and exit: all three views, unless one is named\n"
	"  --json           print everything once, as JSON\n"
	"  --help, --version\n\n"
	"With --once and --json, rates are measured only if --interval is given.\n"
	"Keys: j, r, p or Tab choose the view; arrows and page keys scroll; q quits.\n";

struct options {
	enum view view; /* VIEWS: not given */
	const char *job;
	uint64_t interval; /* 0: not given */
	bool once;
	bool json;
};

static enum view parse_view(const char *text)
{
	for (enum view view = 0; view < VIEWS; view++)
		if (!strcmp(text, view_names[view]))
			return view;
	errx(EXIT_USAGE, "--view must be jobs, ranks or peers, not '%s'", text);
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"view", required_argument, NULL, 'v'},	    {"job", required_argument, NULL, 'j'},
		{"interval", required_argument, NULL, 'i'}, {"once", no_argument, NULL, 'o'},
		{"json", no_argument, NULL, 'J'},	    {"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'V'},	    {0},
	};
	struct options options = {.view = VIEWS};

	for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		switch (letter) {
		case 'v':
			options.view = parse_view(optarg);
			break;
		case 'j':
			options.job = optarg;
			break;
		case 'i':
			if (!ol_parse_duration(optarg, &options.interval) ||
			    options.interval < 50 * OL_MS || options.interval > 3600 * OL_SECOND)
				errx(EXIT_USAGE, "--interval must be from 50ms to 60min, not '%s'",
				     optarg);
			break;
		case 'J':
			options.json = true;
			options.once = true;
			break;
		case 'o':
			options.once = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'V':
			puts("onload-top " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "see onload-top --help");
		}
	}
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument '%s'; see onload-top --help", argv[optind]);
	return options;
}

static void sample(struct sampler *sampler)
{
	files_scan(sampler_adopt, sampler);
	sampler_sample(sampler);
}

static void print_json(const struct sampler *sampler, const char *selection)
{
	const struct ledger *ledger = &sampler->ledger;
	json_t *all = json_pack("{si sf sI s[]}", "version", API_VERSION, "time", wall_seconds(),
				"refused_files", json_count(sampler->refused), "jobs");

	for_each_item(const struct job, job, ledger->jobs) {
		if (!job_is_selected(job, selection))
			continue;
		json_t *described = describe_job(ledger, job, FULL);
		json_object_set_new(described, "ranks", describe_ranks(ledger, job, FULL));
		json_array_append_new(json_object_get(all, "jobs"), described);
	}
	json_dumpf(all, stdout, JSON_INDENT(1) | JSON_REAL_PRECISION(13));
	putchar('\n');
	json_decref(all);
}

static void print_tables(const struct sampler *sampler, const struct options *options)
{
	for (enum view view = 0; view < VIEWS; view++) {
		if (options->view != VIEWS && options->view != view)
			continue;
		json_t *lines = table_lines(&sampler->ledger, view, options->job);
		size_t index;
		json_t *line;

		if (options->view == VIEWS && view)
			putchar('\n');
		json_array_foreach(lines, index, line)
			puts(json_string_value(line));
		json_decref(lines);
	}
	if (!sampler->ledger.jobs)
		warnx("no process%s uses onload on this machine", geteuid() ? " of yours" : "");
	if (sampler->refused)
		warnx("some processes are left out: they use another version of onload, or are too "
		      "many");
}

static void print_once(struct sampler *sampler, const struct options *options)
{
	sample(sampler);
	if (options->interval) {
		const struct timespec pause = ol_timespec(options->interval);

		nanosleep(&pause, NULL);
		sample(sampler);
	}
	if (options->json)
		print_json(sampler, options->job);
	else
		print_tables(sampler, options);
	if (fflush(stdout) || ferror(stdout))
		err(EXIT_FAILURE, "cannot write the output");
}

struct screen {
	enum view view;
	int top;
	int left;
};

static void draw_line(int y, const json_t *line, int left)
{
	const char *text = json_string_value(line);
	wchar_t wide[LINE_CHARACTERS_MAX];
	size_t length = mbstowcs(wide, text, ol_count_of(wide));

	/* The terminal's locale lacks some character of a name. */
	if (length == (size_t)-1)
		for (length = 0; text[length] && length < ol_count_of(wide); length++)
			wide[length] = (unsigned char)text[length] < 0x80 ? text[length] : '?';
	move(y, 0);
	for (size_t i = (size_t)left; i < length && getcury(stdscr) == y; i++)
		if (addnwstr(&wide[i], 1) == ERR)
			break;
}

static void draw(struct screen *screen, const struct sampler *sampler, const char *selection)
{
	json_t *lines = table_lines(&sampler->ledger, screen->view, selection);
	const int rows = (int)json_array_size(lines) - 1;
	const int room = LINES - 2;

	if (screen->top > rows - room)
		screen->top = rows - room;
	if (screen->top < 0)
		screen->top = 0;
	erase();
	mvprintw(0, 0, "onload-top: %d %s%s   [j]obs [r]anks [p]eers [q]uit", rows,
		 view_names[screen->view], sampler->refused ? " (some left out)" : "");
	attron(A_REVERSE);
	draw_line(1, json_array_get(lines, 0), screen->left);
	attroff(A_REVERSE);
	for (int i = 0; i < room && screen->top + i < rows; i++)
		draw_line(2 + i, json_array_get(lines, (size_t)screen->top + i + 1), screen->left);
	refresh();
	json_decref(lines);
}

static void press(struct screen *screen, int key)
{
	for (enum view view = 0; view < VIEWS; view++)
		if (key == view_names[view][0])
			*screen = (struct screen){.view = view};
	if (key == '\t')
		*screen = (struct screen){.view = (screen->view + 1) % VIEWS};
	screen->top += (key == KEY_DOWN) - (key == KEY_UP);
	screen->top += ((key == KEY_NPAGE) - (key == KEY_PPAGE)) * (LINES - 2);
	screen->left += ((key == KEY_RIGHT) - (key == KEY_LEFT && screen->left)) * SIDEWAYS_STEP;
}

static void run_live(struct sampler *sampler, const struct options *options)
{
	struct screen screen = {.view = options->view == VIEWS ? VIEW_RANKS : options->view};
	uint64_t due = 0;

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		errx(EXIT_USAGE, "the live view needs a terminal; use --once or --json");
	initscr();
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, TRUE);
	/* A terminal that has gone away is no longer one. */
	for (int key = ERR; key != 'q' && isatty(STDIN_FILENO); key = getch()) {
		const uint64_t now = ol_now();

		if (now >= due) {
			sample(sampler);
			sampler_expire(sampler, ENDED_JOB_SHOWN_SECONDS);
			due = now + (options->interval ? options->interval : OL_SECOND);
		}
		press(&screen, key);
		draw(&screen, sampler, options->job);
		timeout((int)((due - now) / OL_MS) + 1);
	}
	endwin();
}

int main(int argc, char **argv)
{
	const struct options options = parse_options(argc, argv);
	struct sampler sampler;

	setlocale(LC_CTYPE, "");
	sampler_init(&sampler);
	if (options.once)
		print_once(&sampler, &options);
	else
		run_live(&sampler, &options);
	sampler_close(&sampler);
	return EXIT_SUCCESS;
}
