/* The rules of this process: where they come from, and who hears of their firing. */
#include "config/rules.h"
#include "base/words.h"
#include "fault/survey.h"
#include "host/ports.h"
#include "host/system.h"
#include "host/tap/parts.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Atomic bool tap_checks_verbs = true;

static bool is_this_process(const char *word)
{
	char line[COMMAND_LINE_SIZE];
	uint64_t pid;

	if (!word[strspn(word, DIGITS)] && word_to_number(word, 0, INT_MAX, &pid))
		return (pid_t)pid == getpid();
	read_words("/proc/self/cmdline", line, COMMAND_LINE_SIZE);
	return pattern_names_process(word, program_invocation_short_name, line);
}

static int find_device(const char *word, unsigned *device, struct refusal *why)
{
	unsigned count = process_settings()->devices;
	uint64_t number = UINT64_MAX;

	word_to_number(word, 0, MAX_DEVICES, &number);
	for (*device = 0; *device < count; ++*device) {
		if (*device == number || word_equal(word, device_name(*device)))
			return 0;
	}
	return refuse(why, ENODEV, "unknown dev '%s'; the %s is '%s'", word,
		      count > 1 ? "first" : "only one", device_name(0));
}

static int add(const struct rule *rule, void *context, struct refusal *why)
{
	struct injector *injector = context;
	bool is_ours = !(rule->keys & RULE_PROCESS) || is_this_process(rule->process);
	unsigned device = ANY_DEVICE;
	struct active_rule *active;
	int error = is_ours && rule->keys & RULE_DEV ? find_device(rule->device, &device, why) : 0;

	error = error ?: injector_add(injector, rule, device, &active, why);
	if (error)
		return error;
	active->is_dormant = !is_ours;
	tap_checks_verbs = true;
	return 0;
}

/* The run may have other processes, with other devices, so the rest stand. */
static int add_or_say_why(const struct rule *rule, void *context, struct refusal *why)
{
	if (add(rule, context, why))
		log_line("rule '%s' is left out: %s", rule->text, why->text);
	return 0;
}

/* NULL if the file is gone, as it is after its run, or is not a survey. */
static struct survey *map_survey(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	void *survey = MAP_FAILED;
	struct stat file;

	if (fd < 0)
		return NULL;
	if (!fstat(fd, &file) && file.st_size == sizeof(struct survey))
		survey = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return survey == MAP_FAILED ? NULL : survey;
}

static void join_survey(struct injector *injector)
{
	const char *path = secure_getenv(SURVEY_VARIABLE);
	struct survey *survey = path ? map_survey(path) : NULL;
	uint32_t place = survey ? survey->process_count++ : SURVEYED_PROCESSES;

	if (place >= SURVEYED_PROCESSES)
		return;
	injector->survey = &survey->processes[place];
	injector->surveys_verbs = survey->counts_verbs;
	snprintf(injector->survey->name, RULE_NAME_SIZE, "%s", program_invocation_short_name);
	read_words("/proc/self/cmdline", injector->survey->command_line, COMMAND_LINE_SIZE);
}

void rules_inherit(struct host *host)
{
	struct tap *tap = &host->tap;
	const char *fired_files = secure_getenv(FIRED_VARIABLE);
	struct refusal why;

	rules_parse("", process_rules(), add_or_say_why, &tap->injector, &why);
	tap->last_inherited_rule = tap->injector.last_id;
	tap->fired_files = fired_files ? strdup(fired_files) : NULL;
	join_survey(&tap->injector);
}

void rules_report(struct injector *injector, const struct active_rule *active, const char *occasion)
{
	const struct tap *tap = &host_of_injector(injector)->tap;

	log_line("rule %d '%s' fired in pid %d on %s", active->id, active->rule.text, getpid(),
		 occasion);
	if (active->firings == 1 && active->id <= tap->last_inherited_rule && tap->fired_files)
		tell_runs(tap->fired_files, active->rule.text);
}

struct visit {
	struct host *host;
	struct injector *injector;
	bool had_lock;
};

static int enter(struct visit *visit, struct refusal *why)
{
	int error = host_find(&visit->host, why);

	if (error)
		return error;
	visit->injector = &visit->host->tap.injector;
	visit->had_lock = lock_is_mine(&visit->host->lock);
	if (visit->had_lock)
		branches_rejoin(visit->host);
	else
		host_enter(visit->host);
	return 0;
}

static int leave(const struct visit *visit, int error)
{
	if (!visit->had_lock && visit->injector->nic)
		host_leave(visit->host);
	else if (!visit->had_lock)
		lock_drop(&visit->host->lock);
	return error;
}

int tap_add_rule(const char *text, int *id, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	struct visit visit;
	struct rule rule;
	int error = rule_parse(text, &rule, why) ?: enter(&visit, why);

	if (error)
		return error;
	error = add(&rule, visit.injector, why);
	*id = visit.injector->last_id;
	tap_apply(visit.host);
	return leave(&visit, error);
}

static int refuse_unknown(int id, struct refusal *why)
{
	return refuse(why, ENOENT, "there is no rule %d", id);
}

int tap_remove_rule(int id, struct refusal *why)
{
	struct visit visit;
	int error = enter(&visit, why);

	if (error)
		return error;

	struct active_rule *active = injector_find(visit.injector, id);

	if (!active)
		return leave(&visit, refuse_unknown(id, why));
	injector_remove(visit.injector, active);
	tap_apply(visit.host);
	return leave(&visit, 0);
}

int tap_count_firings(int id, uint64_t *firings, struct refusal *why)
{
	struct visit visit;
	int error = enter(&visit, why);

	if (error)
		return error;

	const struct active_rule *active = injector_find(visit.injector, id);

	*firings = active ? active->firings : 0;
	return leave(&visit, active ? 0 : refuse_unknown(id, why));
}

COLD int tap_judge_verb(const char *verb, unsigned device, struct refusal *why)
{
	struct visit visit;

	/* Bad settings are for the verb itself to report. */
	if (enter(&visit, why))
		return 0;
	tap_checks_verbs = injector_fails_verbs(visit.injector);
	return leave(&visit, injector_check_verb(visit.injector, verb, device, why));
}
