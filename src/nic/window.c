/* Memory windows: a key that is bound to part of a region, and bound again, by work requests. */
#include "nic/key.h"
#include "nic/qp.h"

#include <stdlib.h>

int window_create(struct pd *pd, enum ibv_mw_type type, struct window **window, struct refusal *why)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse(why, EINVAL, "type %d is neither IBV_MW_TYPE_1 nor IBV_MW_TYPE_2",
			      type);

	struct window *fresh = malloc(sizeof(*fresh));

	if (!fresh)
		return refuse_out_of_memory(why);
	*fresh = (struct window){ .pd = pd, .type = type };

	int error = key_allocate(pd->nic, &fresh->key, why);

	if (error) {
		free(fresh);
		return error;
	}
	fresh->key->pd = pd->id;
	fresh->key->window = fresh;
	key_open(pd->nic, fresh->key, KEY_UNBOUND_WINDOW);
	pd->users++;
	pd->has_changing_keys = true;
	*window = fresh;
	return 0;
}

static void unbind(struct key_entry *key)
{
	if (key->region)
		key->region->window_count--;
	key->region = NULL;
	key->kind = KEY_UNBOUND_WINDOW;
}

void window_destroy(struct window *window)
{
	unbind(window->key);
	key_free(window->pd->nic, window->key);
	window->pd->users--;
	free(window);
}

static enum cause check_region(const struct qp *qp, const struct key_entry *region,
			       const struct window_bind *bind)
{
	bool writes = bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	struct access access = {
		.key = bind->region_key,
		.pd = qp->pd->id,
		.rights = writes ? IBV_ACCESS_LOCAL_WRITE : 0,
		.address = bind->address,
		.length = bind->length,
	};

	switch (key_check(region, &access)) {
	case CAUSE_NONE:
		if (region->window)
			return CAUSE_BIND_REGION;
		return region->access & IBV_ACCESS_MW_BIND ? CAUSE_NONE : CAUSE_BIND_RIGHTS;
	case CAUSE_KEY_RIGHTS:
		return CAUSE_BIND_RIGHTS;
	case CAUSE_KEY_BOUNDS:
		return CAUSE_BIND_BOUNDS;
	default:
		return CAUSE_BIND_REGION;
	}
}

enum cause window_bind(const struct qp *qp, const struct window_bind *bind)
{
	struct aperture *aperture = qp->nic->config.aperture;
	struct key_entry *key = key_entry_at(aperture, bind->window_key);
	const struct key_entry *region = key_entry_at(aperture, bind->region_key);

	if (!key || key->kind == KEY_FREE || !key->window || key->pd != qp->pd->id)
		return CAUSE_BIND_WINDOW;
	if (key->window->type == IBV_MW_TYPE_2 && key->region)
		return CAUSE_BIND_STILL_BOUND;
	if (key->window->type == IBV_MW_TYPE_2 && !bind->length)
		return CAUSE_BIND_BOUNDS;

	enum cause cause = bind->length ? check_region(qp, region, bind) : CAUSE_NONE;

	if (cause)
		return cause;
	unbind(key);
	key->rkey = (key->rkey & ~KEY_TAG_MASK) | (bind->new_key & KEY_TAG_MASK);
	if (!bind->length)
		return CAUSE_NONE;

	key->access = bind->access & ACCESS_REMOTE;
	key->iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
	key->length = bind->length;
	key->memory = key_translate(region, bind->address);
	key->region = region->region;
	key->region->window_count++;
	key->window->qpn = qp->qpn;
	key_open(qp->nic, key, KEY_SPECIAL);
	return CAUSE_NONE;
}

enum cause window_invalidate(const struct qp *qp, uint32_t pd, uint32_t rkey)
{
	struct key_entry *key = key_entry_at(qp->nic->config.aperture, rkey);

	qp->nic->failed_access = (struct access_report){ .key = rkey, .is_remote = true };
	if (!key || key->kind < KEY_ORDINARY || key->rkey != rkey)
		return CAUSE_KEY_UNKNOWN;
	if (key->pd != pd)
		return CAUSE_KEY_DOMAIN;
	if (!key->window || key->window->type != IBV_MW_TYPE_2)
		return CAUSE_KEY_NOT_INVALIDATABLE;
	if (key->window->qpn != qp->qpn)
		return CAUSE_KEY_OTHER_QP;
	unbind(key);
	return CAUSE_NONE;
}
