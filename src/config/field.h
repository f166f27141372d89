/*
 * A field is one member of a structure as the user sees it: a name, a kind of value, a range and a
 * line of help. A table of fields serves the parser, the help text and the error messages alike.
 */
#pragma once

#include "base/refusal.h"
#include "nic/policy.h"

#include <net/if.h>

enum field_type {
	FIELD_SWITCH,	  /* bool */
	FIELD_NUMBER,	  /* uint32_t, from min to max */
	FIELD_CHOICE,	  /* uint32_t, an index into choices */
	FIELD_NAME,	  /* up to max letters, digits, '.', '_' and '-' */
	FIELD_FILE,	  /* a file name of up to max bytes */
	FIELD_LIST,	  /* KEY=VALUE pairs, separated by commas, that set the fields in members */
	FIELD_INTERFACES, /* struct interfaces, from names that are separated by commas */
	FIELD_WEIGHTS,	  /* struct weights, from numbers that are separated by colons */
	FIELD_SET,   /* uint32_t, a bit for each of members that is named; commas separate them */
	FIELD_RULES, /* const char *: the text itself, which is for src/fault to judge */
};

#define MAX_INTERFACES 16

/* Network interfaces by name, none of them twice. */
struct interfaces {
	uint32_t count;
	char names[MAX_INTERFACES][IF_NAMESIZE];
	uint32_t indexes[MAX_INTERFACES]; /* see interfaces_resolve() */
};

struct field {
	const char *name; /* NULL ends a table */
	const char *help;
	enum field_type type;
	size_t offset;
	uint32_t min, max;	     /* a number without a max may not exceed its default */
	const char *const *choices;  /* ends with NULL */
	const struct field *members; /* of the same structure */
};

#define FIELD_TEXT_SIZE 64

/* Names match in any letter case, and '_' matches '-'. NULL if there is no such field. */
const struct field *field_find(const struct field *table, const char *name);
/* The field that @name is most likely a misspelling of. NULL if none comes close. */
const struct field *field_nearest(const struct field *table, const char *name);

/* Stores @text in @object. @label is how the user wrote the field's name: "--fabric". */
int field_parse(const struct field *field, const char *label, const char *text, void *object,
		const void *defaults, struct refusal *why);

/* The value in @object, and the values that are allowed. Both may use @buffer for the result. */
const char *field_value(const struct field *field, const void *object,
			char buffer[FIELD_TEXT_SIZE]);
const char *field_range(const struct field *field, const void *defaults,
			char buffer[FIELD_TEXT_SIZE]);
