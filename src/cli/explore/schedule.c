#include "cli/explore/schedule.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MILLION 1000000
#define SHORTEST_DURATION (100 * MICROSECOND)
/* Of one step. */
#define MOST_FIRINGS 64
#define MOST_DELAY (200 * MILLISECOND)
#define MOST_LOSS (MILLION / 5)
/* A longer timeout is not waited for: a `rate` makes the requester probe. */
#define BEARABLE_TIMEOUT (100 * MILLISECOND)
#define PROBE_TIME (5 * MILLISECOND)
#define FEW_MATCHES 32
#define WEIGHED_QUEUES 16

void dealer_seed(struct dealer *dealer, uint32_t seed)
{
	uint64_t spread = (seed + UINT64_C(1)) * UINT64_C(0x9e3779b97f4a7c15);

	for (unsigned i = 0; i < ARRAY_SIZE(dealer->random); i++)
		dealer->random[i] = (unsigned short)(spread >> 16 * (i + 1));
}

/* Both ends included. The high bits of nrand48() are its better ones. */
static uint32_t between(struct dealer *dealer, uint32_t low, uint32_t high)
{
	return low + (uint32_t)((uint64_t)nrand48(dealer->random) * (high - low + 1ULL) >> 31);
}

static bool one_in(struct dealer *dealer, unsigned odds)
{
	return between(dealer, 1, odds) == 1;
}

/* From 1 to @high, with each order of magnitude as likely as another. */
static uint32_t any_magnitude(struct dealer *dealer, uint32_t high)
{
	uint32_t low = 1U << between(dealer, 0, 31 - __builtin_clz(high));

	return between(dealer, low, MIN(low + (low - 1), high));
}

static struct aim *deal(struct dealer *dealer, struct deck *deck)
{
	/* The aims stay where they are, since schedules point to them. */
	for (unsigned place = between(dealer, 0, deck->count - 1);;
	     place = (place + 1) % deck->count) {
		struct aim *aim = &deck->aims[place];

		if (aim->times_dealt == deck->dealt / deck->count) {
			aim->times_dealt++;
			deck->dealt++;
			return aim;
		}
	}
}

/* To one digit, for the reader of the rule. */
static uint64_t round_down(uint64_t number)
{
	uint64_t unit = 1;

	while (number / unit >= 10)
		unit *= 10;
	return number / unit * unit;
}

static uint32_t span_of(const struct step *step)
{
	return step->last - step->first + 1;
}

static bool has_trait(const struct step *step, enum trait trait)
{
	return step->aim->fault->traits & trait;
}

/* Thins the step's range out to about @firings. Retries are matches too, so loss is never solid. */
static void set_rate(struct step *step, uint32_t firings)
{
	uint64_t rate = round_down(MAX((uint64_t)firings * MILLION / span_of(step), 1));

	step->rate = rate < MILLION ? rate : 0;
	if (has_trait(step, TRAIT_LOSES) && span_of(step) > 1)
		step->rate = MIN(rate, MOST_LOSS);
}

static uint32_t most_firings(const struct step *step)
{
	return MAX(MIN(MOST_DELAY / MAX(step->duration, 1), MOST_FIRINGS), 1);
}

/* Bugs gather where things begin and end. */
static uint32_t draw_place(struct dealer *dealer, uint32_t count)
{
	switch (between(dealer, 0, 3)) {
	case 0:
		return any_magnitude(dealer, count);
	case 1:
		return count + 1 - any_magnitude(dealer, count);
	default:
		return between(dealer, 1, count);
	}
}

/* A few are taken in turn, so that none is missed. */
static uint32_t draw_match(struct dealer *dealer, struct aim *aim)
{
	if (aim->last_match && aim->matches <= FEW_MATCHES)
		aim->last_match = aim->last_match % aim->matches + 1;
	else
		aim->last_match = draw_place(dealer, aim->matches);
	return aim->last_match;
}

static void draw_extent(struct dealer *dealer, struct step *step)
{
	uint32_t count = step->aim->matches, firings = most_firings(step);

	if (has_trait(step, TRAIT_ONCE) || one_in(dealer, 3))
		return;
	if (one_in(dealer, 2)) {
		step->last += MIN(any_magnitude(dealer, firings), count - step->first);
	} else {
		step->first = 1;
		step->last = count;
	}
	set_rate(step, firings);
}

static struct step draw_step(struct dealer *dealer, struct aim *aim)
{
	struct step step = { aim, .weights = between(dealer, 0, INT32_MAX) };

	if (has_trait(&step, TRAIT_LASTS)) {
		uint32_t steps = MAX(aim->longest_duration / SHORTEST_DURATION, 1);

		step.duration = round_down(MIN(any_magnitude(dealer, steps) * SHORTEST_DURATION,
					       aim->longest_duration));
	}
	step.first = step.last = draw_match(dealer, aim);
	draw_extent(dealer, &step);
	/* Only the messages that are this long then count, and they may be few. */
	if (aim->longest_message > 1 && one_in(dealer, 3)) {
		step.offset = draw_place(dealer, aim->longest_message - 1);
		if (one_in(dealer, 2)) {
			step.last = span_of(&step);
			step.first = 1;
		}
	}
	return step;
}

static bool has_aim(const struct schedule *schedule, const struct aim *aim)
{
	for (unsigned i = 0; i < schedule->count; i++) {
		if (schedule->steps[i].aim == aim)
			return true;
	}
	return false;
}

struct schedule schedule_draw(struct dealer *dealer, bool is_fatal)
{
	struct schedule schedule = { .seed = between(dealer, 0, 999999) };
	struct aims *aims = &dealer->aims;
	unsigned wanted = between(dealer, 1, MOST_STEPS);

	if (is_fatal)
		schedule.steps[schedule.count++] = draw_step(dealer, deal(dealer, &aims->fatal));
	for (unsigned i = schedule.count; i < wanted && aims->survivable.count; i++) {
		struct aim *aim = deal(dealer, &aims->survivable);

		if (!has_aim(&schedule, aim))
			schedule.steps[schedule.count++] = draw_step(dealer, aim);
	}
	return schedule;
}

static PRINTF_LIKE(2) void append(char text[RULE_TEXT_SIZE], const char *format, ...)
{
	size_t length = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + length, RULE_TEXT_SIZE - length, format, arguments);
	va_end(arguments);
}

/* `priority` would starve a queue for good, which only a flush cannot suffer. */
static void write_arbitration(const struct step *step, char text[RULE_TEXT_SIZE])
{
	static const char *const lists[] = { "qp-weights", "cq-weights" };
	struct dealer dealer;

	dealer_seed(&dealer, step->weights);
	append(text, "tx-policy=weighted,vector-policy=weighted,flush-policy=priority");
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		append(text, ",%s", lists[i]);
		for (unsigned queue = 0; queue < MIN(step->aim->conn, WEIGHED_QUEUES); queue++)
			append(text, "%c%u", queue ? ':' : '=', any_magnitude(&dealer, UINT8_MAX));
	}
}

static void write_place(const struct step *step, char text[RULE_TEXT_SIZE])
{
	const struct aim *aim = step->aim;
	enum site site = aim->fault->site;

	if (*aim->process)
		append(text, " process=%s", aim->process);
	/* With `conn`, a partition leaves the CM's messages alone. */
	if (aim->conn)
		append(text, " conn=%u", aim->conn);
	else if (has_trait(step, TRAIT_ANY_OP))
		append(text, " conn=1..");
	if (has_trait(step, TRAIT_ANY_OP))
		return;
	append(text, " %s=%s", site == SITE_VERB ? "verb" : "op", aim->subject);
	if (site == SITE_MEMORY || (site == SITE_PACKET && aim->fault->direction == DIRECTION_IN))
		append(text, " dir=%s", aim->fault->direction == DIRECTION_IN ? "in" : "out");
	if (step->offset)
		append(text, " offset=%u", step->offset);
}

static bool is_probed(const struct step *step)
{
	return has_trait(step, TRAIT_LOSES) &&
	       (step->rate || step->aim->timeout > BEARABLE_TIMEOUT);
}

static void write_rule(const struct step *step, char text[RULE_TEXT_SIZE])
{
	append(text, "%s", step->aim->fault->action);
	write_place(step, text);
	append(text, " nth=%u", step->first);
	if (has_trait(step, TRAIT_ONWARD))
		append(text, "..");
	else if (step->last != step->first)
		append(text, "..%u", step->last);
	if (step->rate || is_probed(step))
		append(text, " rate=%g%%", 100.0 * (step->rate ?: MILLION) / MILLION);
	if (step->duration >= MILLISECOND)
		append(text, " for=%" PRIu64 "ms", step->duration / MILLISECOND);
	else if (step->duration)
		append(text, " for=%" PRIu64 "us", step->duration / MICROSECOND);
	if (has_trait(step, TRAIT_RETRIES))
		append(text, " retries=%d..", SPARE_RETRIES);
	if (step->aim->fault->site == SITE_VERB)
		append(text, " errno=ENOMEM");
}

void schedule_write(const struct schedule *schedule, struct schedule_text *text)
{
	*text = (struct schedule_text){ 0 };
	for (unsigned i = 0; i < schedule->count; i++) {
		const struct step *step = &schedule->steps[i];

		(step_is_rule(step) ? write_rule : write_arbitration)(step, text->steps[i]);
		if (step->rate)
			snprintf(text->seed, sizeof(text->seed), "%u", schedule->seed);
	}
}

uint64_t schedule_cost(const struct schedule *schedule)
{
	uint64_t cost = 0;

	for (const struct step *step = schedule->steps; step < schedule->steps + schedule->count;
	     step++) {
		uint64_t firings = (uint64_t)span_of(step) * (step->rate ?: MILLION) / MILLION + 1;

		cost += firings * (is_probed(step) ? PROBE_TIME : step->duration) +
			2 * step->aim->timeout + step->aim->aftermath;
	}
	return cost;
}

bool schedule_is_fatal(const struct schedule *schedule)
{
	for (unsigned i = 0; i < schedule->count; i++) {
		if (has_trait(&schedule->steps[i], TRAIT_FATAL))
			return true;
	}
	return false;
}

bool step_halve(struct step *step, bool keeps_upper)
{
	uint32_t middle = step->first + (step->last - step->first) / 2;

	if (step->first == step->last)
		return false;
	if (keeps_upper)
		step->first = middle + 1;
	else
		step->last = middle;
	if (step->rate)
		set_rate(step, most_firings(step));
	return true;
}

bool step_lengthen(struct step *step)
{
	uint64_t before = step->duration, wanted = MAX(10 * before, MOST_DELAY / span_of(step));

	if (before)
		step->duration = round_down(MIN(wanted, step->aim->longest_duration));
	return step->duration != before;
}

bool step_widen(struct step *step)
{
	if (has_trait(step, TRAIT_ONCE) || span_of(step) == step->aim->matches)
		return false;
	step->first = 1;
	step->last = step->aim->matches;
	set_rate(step, MOST_FIRINGS);
	return true;
}
