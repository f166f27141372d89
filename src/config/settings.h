/* What `verbatim run` passes to the library: its options, and the device settings of --set. */
#pragma once

#include "config/field.h"
#include "nic/limits.h"

#include <limits.h>

#define FABRIC_NAME_MAX 32
#define MAX_DEVICES MAX_INTERFACES

enum link_layer {
	LINK_LAYER_ETHERNET,
	LINK_LAYER_INFINIBAND,
};

enum gid_layout {
	GID_LAYOUT_PLAIN,
	GID_LAYOUT_CONNECTX,
};

enum page_fault_answer {
	PAGE_FAULT_PAUSE,
	PAGE_FAULT_RNR,
};

enum break_on {
	BREAK_ON_NOTHING,
	BREAK_ON_ERROR,
	BREAK_ON_ANY,
};

struct settings {
	char fabric[FABRIC_NAME_MAX + 1]; /* letters, digits, '.', '_' and '-' */
	bool quiet, check;
	uint32_t skipped_checks; /* a bit for each enum check */
	/* File names, or empty. In the first three, %p stands for the pid. */
	char log[PATH_MAX], pcap[PATH_MAX], trace[PATH_MAX], faults[PATH_MAX];

	const char *fault; /* rules, or NULL */
	uint32_t seed;

	struct interfaces net; /* one for each device, or none */

	bool local_link, link_replay, sort_packets;
	uint32_t socket_buffer;
	bool cross_memory;
	bool distinct_keys;
	uint32_t devices;
	char device_name[48]; /* of the first device; the others count up from it */
	uint32_t link_layer;  /* enum link_layer */
	uint32_t gid_layout;  /* enum gid_layout */
	uint32_t page_fault;  /* enum page_fault_answer */
	uint32_t break_on;    /* enum break_on */
	bool timeouts;
	bool stale_guard;
	uint32_t packet_lifetime_ms;
	struct arbitration arbitration;
	struct nic_limits limits;
};

extern const struct settings default_settings;

/* Both describe struct settings. The option --NAME is also the variable VERBATIM_NAME. */
extern const struct field run_options[];
extern const struct field device_settings[];

const char *option_variable(const struct field *option, char buffer[FIELD_TEXT_SIZE]);

/*
 * If VERBATIM_FABRIC is "private", puts a fresh name in its place, so that this process and all
 * that it starts share one new fabric.
 */
void settings_name_private_fabric(void);

/* The defaults, changed by the VERBATIM_* variables. After a refusal it holds the defaults. */
int settings_from_environment(struct settings *settings, struct refusal *why);

/* The file that @pattern names for a process. False if it is empty, or that does not fit. */
bool settings_file_path(const char *pattern, int pid, char path[PATH_MAX]);
