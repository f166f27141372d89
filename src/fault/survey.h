/*
 * A survey counts what rules could have matched in a run, so that `verbatim explore` can aim them.
 * It lies in a file that all the processes of the run map, and so outlasts any end of theirs. Each
 * process writes only its own part.
 */
#pragma once

#include "fault/rule.h"

#include <stdatomic.h>

/* Names the file, which is as long as a struct survey. */
#define SURVEY_VARIABLE "VERBATIM_SURVEY"

#define SURVEYED_PROCESSES 64
#define SURVEYED_CONNS 64
#define SURVEYED_VERBS 96
#define TRAFFIC_KINDS 19

_Static_assert(TRAFFIC_SIDR_REP == 1 << (TRAFFIC_KINDS - 1), "a count for each bit");

/* Over all the lives of the QPs that have one number in the order of creation. */
struct surveyed_conn {
	/* By site, by whether it is incoming, and by the bit of enum traffic. */
	uint32_t matches[SITE_VERB][2][TRAFFIC_KINDS];
	uint32_t longest_message[2][TRAFFIC_KINDS]; /* at SITE_MEMORY */
	uint64_t shortest_timeout, longest_timeout; /* 0 if there was none */
	uint8_t retry_cnt;			    /* the greatest, among those with a timeout */
	bool is_unreliable, is_on_wire, has_srq;
};

struct surveyed_process {
	char name[RULE_NAME_SIZE], command_line[COMMAND_LINE_SIZE];
	uint32_t calls[SURVEYED_VERBS]; /* in the order of failable_verbs */
	/* The first has the CM's messages, and the last the QPs from that number on. */
	struct surveyed_conn conns[SURVEYED_CONNS + 1];
};

struct survey {
	bool counts_verbs;		/* which slows each of them */
	_Atomic uint32_t process_count; /* with those that have found no room */
	struct surveyed_process processes[SURVEYED_PROCESSES];
};
