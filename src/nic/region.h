/* Protection domains, memory regions and memory windows. */
#pragma once

#include "nic/nic.h"

/* Rights that older headers do not name. */
#define ACCESS_FLUSH_GLOBAL (1U << 8)
#define ACCESS_FLUSH_PERSISTENT (1U << 9)

#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct pd {
	struct nic *nic;
	uint32_t id;
	uint32_t users;		/* regions, windows, QPs and SRQs; the owner may add its own */
	bool has_changing_keys; /* it has had a window, or a region that a transfer changes */
};

int pd_create(struct nic *nic, struct pd **pd, struct refusal *why);
int pd_destroy(struct pd *pd, struct refusal *why);

/* What becomes of a request to a device region that arrives again. */
enum retry_policy {
	RETRY_SAVED, /* it gets the first answer again */
	RETRY_REFUSED,
	RETRY_NAIVE, /* it runs again */
};

/* Embedded by whoever creates a device region. They return false if they fail. */
struct device_handlers {
	bool (*read)(struct device_handlers *device, uint64_t offset, void *data, size_t length);
	bool (*write)(struct device_handlers *device, uint64_t offset, const void *data,
		      size_t length);
	enum retry_policy retry;
};

struct region_attr {
	uintptr_t memory;
	uint64_t length;
	uint64_t iova; /* the address that work requests give for the first byte */
	unsigned access;
	bool is_null;			/* reads as zeros and discards writes */
	struct device_handlers *device; /* what a peer reaches in place of memory, or NULL */
	bool is_unchanged; /* for region_change(): the same pages, so what was lost stays lost */
};

struct region {
	struct nic *nic;
	struct pd *pd;	       /* NULL for a null region, which does not keep its PD alive */
	struct key_entry *key; /* holds the lkey and the rkey */
	struct extent *extent;
	uint32_t window_count;
	bool is_null;
	struct device_handlers *device; /* or NULL */
	uintptr_t lost_begin, lost_end; /* memory that was unmapped while registered */
	struct page_table *pages;	/* on-demand regions: those that the device has touched */
};

/* The checks that region_create() and region_change() start with. None touches the memory. */
int region_check_attr(const struct region_attr *attr, struct refusal *why);
int region_create(struct pd *pd, const struct region_attr *attr, struct region **region,
		  struct refusal *why);
/* Keeps the keys. A refusal changes nothing. */
int region_change(struct region *region, struct pd *pd, const struct region_attr *attr,
		  struct refusal *why);
int region_destroy(struct region *region, struct refusal *why);

/* Checks one range of ibv_advise_mr() and fills in a fault for the environment to resolve. */
int region_prefetch(struct pd *pd, const struct ibv_sge *range, bool for_write,
		    struct page_fault *fault, struct refusal *why);

/* Bound by an IBV_WR_BIND_MW request, whichever its type. The request names both sides by key. */
struct window {
	struct pd *pd;
	struct key_entry *key;
	enum ibv_mw_type type;
	uint32_t qpn; /* type 2: the QP that bound it */
};

int window_create(struct pd *pd, enum ibv_mw_type type, struct window **window,
		  struct refusal *why);
void window_destroy(struct window *window);

/* The rest is for the engine. */

struct window_bind;

enum cause window_bind(const struct qp *qp, const struct window_bind *bind);
/* Unbinds a type 2 window, at the request of @qp or of its peer. */
enum cause window_invalidate(const struct qp *qp, uint32_t pd, uint32_t rkey);
