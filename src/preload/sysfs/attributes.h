/* The text of each kind of file, as the kernel words it. Each returns as dprintf() does. */
#pragma once

#include "preload/sysfs/tree.h"

#define UVERBS_MAJOR 231
#define UVERBS_FIRST_MINOR 192

typedef int show_function(int fd, struct node node);

show_function show_device_name, show_node_description, show_guid, show_uverbs_number;
show_function show_local_cpus, show_local_cpu_list, show_vendor, show_part;
show_function show_state, show_physical_state, show_link_layer, show_lid, show_sm_lid;
show_function show_capabilities, show_gid, show_gid_type, show_gid_interface;
show_function show_sent_packets, show_sent_words, show_received_packets, show_received_words;
show_function show_rds_config, show_rds_info, show_rds_stats;

int show_events(int fd, struct node node, unsigned kind);
