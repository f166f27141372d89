/* What a kernel with our devices would show in /sys, /dev and /proc. It exists only as a table. */
#pragma once

#include "base/base.h"

#include <sys/stat.h>

#define NODE_NAME_SIZE 64

/* A file or directory. All zero is the root. */
struct node {
	uint8_t row;	/* of the table */
	uint8_t device; /* below a directory that exists for each device */
	uint8_t index;	/* of a file that exists for each GID */
};

enum node_type {
	NODE_FILE,
	NODE_DIRECTORY,
	NODE_UVERBS,
	NODE_RDMA_CM,
	NODE_RDS_CONFIG,     /* a file that can be written too */
	NODE_HOST_DIRECTORY, /* a real one, on the way to ours */
	NODE_HIDDEN,	     /* the real kernel's, if it has RDMA devices */
};

enum node_type node_type(struct node node);
void node_name(struct node node, char name[NODE_NAME_SIZE]);
struct node node_parent(struct node node);

/* False if the directory has no @nth child, or none of that name. */
bool node_child(struct node directory, unsigned nth, struct node *child);
bool node_find(struct node directory, const char *name, size_t length, struct node *child);

/* A number below 2^24 that names the node, and its inverse, which checks it. */
uint32_t node_number(struct node node);
bool node_of_number(uint32_t number, struct node *node);

void node_stat(struct node node, struct stat *status);
/* Writes what a file holds at this moment. Negative, with errno, if it cannot. */
int node_write(struct node node, int fd);
