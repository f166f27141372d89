/* `verbatim top`: the tables of `stat` on a screen that follows the programs. */
#include "cli/cli.h"
#include "cli/stat/stat.h"
#include "cli/stat/tables.h"
#include "host/system.h"

#include <curses.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USAGE "verbatim top [--pid N] [--fabric NAME] [--interval SECONDS]"
#define SHORTEST_INTERVAL (50 * MILLISECOND)
/* The first rates do not wait for a whole interval. */
#define FIRST_INTERVAL (200 * MILLISECOND)

/* Tables are drawn on a sheet that may be wider than the screen. */
#define SHEET_WIDTH 400
#define SIDE_STEP 16
/* Above a table's rows: its caption and its titles. */
#define HEAD_LINES 2

struct top {
	struct stat_options options;
	struct sample sample;
	struct table tables[TABLES];
	enum order order;
	bool is_paused;
	int focus; /* the table that scrolls */
	int left;
	struct window {
		long first, height;
	} windows[TABLES];
};

/* Small tables get all that they need, and the others share the rest. */
static void share_screen(struct top *top)
{
	long room = LINES - 1 - !!*top->sample.other_rds_fabric;

	for (int i = 0; i < TABLES; i++) {
		top->windows[i].height = 0;
		room -= top->tables[i].count ? HEAD_LINES : 0;
	}
	for (long turn = 0; room > 0 && turn < (long)TABLES * LINES; turn++) {
		struct window *window = &top->windows[turn % TABLES];

		if (window->height < (long)top->tables[turn % TABLES].count) {
			window->height++;
			room--;
		}
	}
	for (int i = 0; i < TABLES; i++) {
		struct window *window = &top->windows[i];

		window->first =
			MAX(MIN(window->first, (long)top->tables[i].count - window->height), 0);
	}
}

/* Returns the line after it. */
static int draw_table(const struct top *top, int which, WINDOW *sheet, int y)
{
	const struct table *table = &top->tables[which];
	const struct window *window = &top->windows[which];
	char *text, *rest;
	size_t size;
	FILE *out = must(open_memstream(&text, &size));

	wattrset(sheet, which == top->focus ? A_BOLD : A_NORMAL);
	mvwprintw(sheet, y++, top->left, "%s: %zu", table->caption, table->count);
	if (window->height < (long)table->count)
		wprintw(sheet, " (%ld to %ld)", window->first + 1, window->first + window->height);
	table_print(table, window->first, window->height, out);
	fclose(out);
	wattrset(sheet, A_REVERSE);
	mvwhline(sheet, y, 0, ' ' | A_REVERSE, SHEET_WIDTH);
	for (rest = text; *rest; y++) {
		const char *line = strsep(&rest, "\n");

		mvwaddstr(sheet, y, 0, line);
		wattrset(sheet, A_NORMAL);
	}
	free(text);
	return y;
}

static void draw(struct top *top)
{
	static const char *const orders[ORDERS] = { "pid", "traffic", "trouble" };
	WINDOW *sheet = must(newpad(LINES, SHEET_WIDTH + COLS));
	int y = 0;

	share_screen(top);
	for (int i = 0; i < TABLES; i++) {
		if (top->tables[i].count)
			y = draw_table(top, i, sheet, y);
	}
	if (*top->sample.other_rds_fabric)
		mvwprintw(sheet, y, top->left, OTHER_NODE, top->sample.other_rds_fabric);
	else if (!y)
		mvwaddstr(sheet, 0, top->left, NOBODY);
	mvwprintw(sheet, LINES - 1, top->left,
		  "q quit  s sort (by %s)  space %s  arrows scroll  tab next table",
		  orders[top->order], top->is_paused ? "go on (PAUSED)" : "pause");
	wnoutrefresh(stdscr);
	prefresh(sheet, 0, top->left, 0, 0, LINES - 1, COLS - 1);
	delwin(sheet);
}

static void sort(struct top *top)
{
	tables_free(top->tables);
	tables_make(top->tables, &top->sample, top->order);
}

static void move_focus(struct top *top)
{
	for (int i = 0; i < TABLES; i++) {
		top->focus = (top->focus + 1) % TABLES;
		if (top->tables[top->focus].count)
			return;
	}
}

static void obey(struct top *top, int key)
{
	struct window *window = &top->windows[top->focus];

	if (key == KEY_DOWN || key == KEY_UP)
		window->first += key == KEY_DOWN ? 1 : -1;
	else if (key == KEY_NPAGE || key == KEY_PPAGE)
		window->first += key == KEY_NPAGE ? window->height : -window->height;
	else if (key == KEY_END || key == KEY_HOME)
		window->first = key == KEY_END ? (long)top->tables[top->focus].count : 0;
	else if (key == KEY_RIGHT)
		top->left = MIN(top->left + SIDE_STEP, SHEET_WIDTH / 2);
	else if (key == KEY_LEFT)
		top->left = MAX(top->left - SIDE_STEP, 0);
	else if (key == '\t')
		move_focus(top);
	else if (key == ' ')
		top->is_paused = !top->is_paused;
	if (key == 's') {
		top->order = (top->order + 1) % ORDERS;
		sort(top);
	}
}

/* False if the user or the terminal has left. */
static bool attend_until(struct top *top, uint64_t deadline)
{
	for (uint64_t time;;) {
		struct pollfd terminal = { STDIN_FILENO, POLLIN };
		int key;

		do {
			draw(top);
			key = getch();
			obey(top, key);
		} while (key != ERR && key != 'q');
		time = host_now();
		if (key == 'q' || (time >= deadline && !top->is_paused))
			return key != 'q';
		/* A resize just before this shows when it returns. */
		poll(&terminal, 1,
		     (int)((top->is_paused ? SECOND : deadline - time) / MILLISECOND + 1));
		if (terminal.revents & ~POLLIN)
			return false;
	}
}

static int follow(struct top *top, struct refusal *why)
{
	uint64_t usual = MAX(top->options.interval, SHORTEST_INTERVAL);

	for (uint64_t interval = MIN(usual, FIRST_INTERVAL);; interval = usual) {
		struct sample earlier = top->sample;
		int error = sample_take(&top->sample, &earlier, &top->options.selection, why);

		if (error)
			return error;
		sample_free(&earlier);
		sort(top);
		if (!attend_until(top, host_now() + interval))
			return 0;
	}
}

int command_top(char **arguments)
{
	struct top top = { .options.interval = SECOND, .order = ORDER_TRAFFIC, .focus = TABLE_QPS };
	struct refusal why;

	if (stat_parse_options(arguments, USAGE, &top.options))
		return EXIT_USAGE;
	if (top.options.wants_help)
		return command_help();
	if (top.options.wants_json || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return fail(EXIT_USAGE,
			    "top is for a terminal; `verbatim stat` prints text or JSON");
	if (!newterm(NULL, stdout, stdin))
		return fail(EXIT_FAILURE, "TERM names no terminal that is known here: '%s'",
			    getenv("TERM") ?: "");
	cbreak();
	noecho();
	nodelay(stdscr, true);
	keypad(stdscr, true);
	curs_set(0);

	int error = follow(&top, &why);

	endwin();
	tables_free(top.tables);
	sample_free(&top.sample);
	return error ? fail(EXIT_FAILURE, "%s", why.text) : EXIT_SUCCESS;
}
