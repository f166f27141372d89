#include "config/field.h"

#include "base/words.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "._-"
#define SEPARATORS ", \t\r\n"

const struct field *field_find(const struct field *table, const char *name)
{
	return word_find(table, sizeof(*table), name);
}

const struct field *field_nearest(const struct field *table, const char *name)
{
	return word_nearest(table, sizeof(*table), name);
}

static const void *member_of(const struct field *field, const void *object)
{
	return (const char *)object + field->offset;
}

static uint32_t largest_number(const struct field *field, const void *defaults)
{
	return field->max ? field->max : *(const uint32_t *)member_of(field, defaults);
}

static bool parse_switch(const char *text, bool *value)
{
	static const char *const words[] = { "off",  "on", "no", "yes", "false",
					     "true", "0",  "1",	 NULL };
	int index = word_index(words, text);

	if (index >= 0)
		*value = index % 2;
	return index >= 0;
}

static bool parse_number(const char *text, uint32_t min, uint32_t max, uint32_t *value)
{
	uint64_t number;

	if (!word_to_number(text, min, max, &number))
		return false;
	*value = (uint32_t)number;
	return true;
}

static bool parse_choice(const char *text, const char *const *choices, uint32_t *value)
{
	int index = word_index(choices, text);

	if (index >= 0)
		*value = (uint32_t)index;
	return index >= 0;
}

static bool parse_text(const char *text, size_t max, char *value)
{
	size_t length = strlen(text);

	if (!length || length > max)
		return false;
	memcpy(value, text, length + 1);
	return true;
}

/* A name becomes part of file and socket names, so "." and ".." will not do. */
static bool is_name(const char *text)
{
	return !text[strspn(text, NAME_CHARACTERS)] && text[strspn(text, ".")];
}

static bool parse_interfaces(const char *text, struct interfaces *value)
{
	value->count = 0;
	do {
		size_t length = strcspn(text, ", \t\n/:");
		char *name = value->names[value->count];
		unsigned earlier = 0;

		if (!length || length >= IF_NAMESIZE || value->count == MAX_INTERFACES)
			return false;
		snprintf(name, IF_NAMESIZE, "%.*s", (int)length, text);
		while (strcmp(value->names[earlier], name) != 0)
			earlier++;
		value->count += earlier == value->count;
		text += length;
	} while (*text++ == ',');
	return !text[-1];
}

static bool parse_weights(const char *text, struct weights *value)
{
	value->count = 0;
	do {
		size_t digits = strspn(text, DIGITS);
		unsigned long weight = strtoul(text, NULL, 10);

		if (!digits || weight < 1 || weight > WEIGHT_MAX || value->count == LISTED_WEIGHTS)
			return false;
		value->values[value->count++] = (uint8_t)weight;
		text += digits;
	} while (*text++ == ':');
	return !text[-1];
}

static int parse_single(const struct field *field, const char *label, const char *text,
			void *object, const void *defaults, struct refusal *why)
{
	void *member = (char *)object + field->offset;
	char range[FIELD_TEXT_SIZE];
	bool is_valid;

	switch (field->type) {
	case FIELD_SWITCH:
		is_valid = parse_switch(text, member);
		break;
	case FIELD_NUMBER:
		is_valid = parse_number(text, field->min, largest_number(field, defaults), member);
		break;
	case FIELD_CHOICE:
		is_valid = parse_choice(text, field->choices, member);
		break;
	case FIELD_NAME:
		is_valid = is_name(text) && parse_text(text, field->max, member);
		break;
	case FIELD_INTERFACES:
		is_valid = parse_interfaces(text, member);
		break;
	case FIELD_WEIGHTS:
		is_valid = parse_weights(text, member);
		break;
	case FIELD_RULES:
		*(const char **)member = text;
		return 0;
	default:
		is_valid = parse_text(text, field->max, member);
	}
	if (is_valid)
		return 0;
	return refuse(why, EINVAL, "%s must be %s, not '%.80s'", label,
		      field_range(field, defaults, range), text);
}

static int parse_pair(const struct field *table, const char *label, char *pair, void *object,
		      const void *defaults, struct refusal *why)
{
	const char *key = strsep(&pair, "=");
	const struct field *field = field_find(table, key);
	char example[FIELD_TEXT_SIZE], full_label[FIELD_TEXT_SIZE];

	if (!field) {
		field = field_nearest(table, key);
		if (!field)
			return refuse(
				why, EINVAL,
				"%s: no setting is called '%s'; `verbatim settings` lists them",
				label, key);
		return refuse(why, EINVAL, "%s: no setting is called '%s'; did you mean '%s'?",
			      label, key, field->name);
	}
	if (!pair)
		return refuse(why, EINVAL, "%s: %s needs a value, as in %s=%s", label, field->name,
			      field->name, field_value(field, defaults, example));
	snprintf(full_label, sizeof(full_label), "%s: %s", label, field->name);
	return parse_single(field, full_label, pair, object, defaults, why);
}

static int parse_list(const struct field *table, const char *label, const char *text, void *object,
		      const void *defaults, struct refusal *why)
{
	for (;;) {
		char pair[FIELD_TEXT_SIZE + sizeof("255") * LISTED_WEIGHTS];
		size_t length;
		int error;

		text += strspn(text, SEPARATORS);
		length = strcspn(text, SEPARATORS);
		if (!length)
			return 0;
		if (length >= sizeof(pair))
			return refuse(why, EINVAL, "%s: '%.40s...' is too long", label, text);
		snprintf(pair, sizeof(pair), "%.*s", (int)length, text);
		error = parse_pair(table, label, pair, object, defaults, why);
		if (error)
			return error;
		text += length;
	}
}

static int parse_set(const struct field *field, const char *label, const char *text, void *object,
		     struct refusal *why)
{
	uint32_t *bits = (uint32_t *)((char *)object + field->offset);

	for (*bits = 0; *(text += strspn(text, SEPARATORS));) {
		int length = (int)strcspn(text, SEPARATORS);
		const struct field *member;
		char name[FIELD_TEXT_SIZE];

		snprintf(name, sizeof(name), "%.*s", length, text);
		member = field_find(field->members, name);
		if (member) {
			*bits |= 1U << (member - field->members);
			text += length;
			continue;
		}
		member = field_nearest(field->members, name);
		if (member)
			return refuse(why, EINVAL, "%s: none is called '%s'; did you mean '%s'?",
				      label, name, member->name);
		return refuse(why, EINVAL, "%s: none is called '%s'; `verbatim checks` lists them",
			      label, name);
	}
	return 0;
}

int field_parse(const struct field *field, const char *label, const char *text, void *object,
		const void *defaults, struct refusal *why)
{
	if (field->type == FIELD_SET)
		return parse_set(field, label, text, object, why);
	if (field->type == FIELD_LIST)
		return parse_list(field->members, label, text, object, defaults, why);
	return parse_single(field, label, text, object, defaults, why);
}

const char *field_value(const struct field *field, const void *object, char buffer[FIELD_TEXT_SIZE])
{
	const void *member = member_of(field, object);

	switch (field->type) {
	case FIELD_SWITCH:
		return *(const bool *)member ? "on" : "off";
	case FIELD_NUMBER:
		snprintf(buffer, FIELD_TEXT_SIZE, "%u", *(const uint32_t *)member);
		return buffer;
	case FIELD_CHOICE:
		return field->choices[*(const uint32_t *)member];
	case FIELD_LIST:
	case FIELD_INTERFACES:
	case FIELD_SET:
	case FIELD_RULES:
		return "";
	case FIELD_WEIGHTS:
		return "1";
	default:
		return member;
	}
}

static const char *join_choices(const char *const *choices, char buffer[FIELD_TEXT_SIZE])
{
	int length = 0;

	for (int i = 0; choices[i] && length < FIELD_TEXT_SIZE; i++)
		length += snprintf(buffer + length, FIELD_TEXT_SIZE - length, "%s%s",
				   i ? " or " : "", choices[i]);
	return buffer;
}

const char *field_range(const struct field *field, const void *defaults,
			char buffer[FIELD_TEXT_SIZE])
{
	switch (field->type) {
	case FIELD_SWITCH:
		return "on or off";
	case FIELD_NUMBER:
		snprintf(buffer, FIELD_TEXT_SIZE, "%u to %u", field->min,
			 largest_number(field, defaults));
		return buffer;
	case FIELD_CHOICE:
		return join_choices(field->choices, buffer);
	case FIELD_NAME:
		snprintf(buffer, FIELD_TEXT_SIZE, "1 to %u of A-Z a-z 0-9 . _ -", field->max);
		return buffer;
	case FIELD_LIST:
		return "KEY=VALUE pairs";
	case FIELD_WEIGHTS:
		snprintf(buffer, FIELD_TEXT_SIZE, "up to %d of 1 to %d, as in 3:1", LISTED_WEIGHTS,
			 WEIGHT_MAX);
		return buffer;
	case FIELD_INTERFACES:
		snprintf(buffer, FIELD_TEXT_SIZE,
			 "the names of 1 to %d network interfaces, or auto", MAX_INTERFACES);
		return buffer;
	default:
		snprintf(buffer, FIELD_TEXT_SIZE, "a file name of 1 to %u bytes", field->max);
		return buffer;
	}
}
