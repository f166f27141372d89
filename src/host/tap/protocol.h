/*
 * How the command talks to a running program. Each process with an open device holds the name
 * CONTROL_NAME FABRIC in the registry. A connection carries one request, in one write, and then its
 * reply: a byte that tells how it went, and lines of text.
 *
 *	add RULE             the rule's number
 *	remove NUMBER|RULE   the rules that it removed, as for list; all of them for "all"
 *	list                 for each rule its number, matches, firings and text
 *	status CURSOR        in place of text, a page as in host/status/report.h
 */
#pragma once

#include "host/registry.h"

#define CONTROL_NAME EVERY_FABRIC "control-"
#define CONTROL_REQUEST_SIZE 512

enum {
	CONTROL_DONE = '+',
	CONTROL_REFUSED = '-',
};
