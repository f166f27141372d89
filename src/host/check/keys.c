/*
 * SGEs and keys that only some devices accept. Under --check a region's two keys differ, so that
 * one can be told from the other.
 */
#include "host/check/checker.h"

#define KEYS_DIFFER "The two are equal on most devices, and differ on others and under --check"

COLD void report_empty_sge(struct checker *checker, const struct work *work, unsigned place)
{
	report_finding(checker,
		       FINDING(CHECK_EMPTY_SGE, { { "posted", stack_here(checker->stacks) } }),
		       WORK_FORMAT ": sg_list[%u] of this %s has length 0, which mlx4 takes for "
				   "2 GiB. Leave it out; num_sge may be 0",
		       WORK_ARGUMENTS(work), place, work_name(work));
}

/* The entry that @key names, if that is a region's. It may be another process's. */
static const struct key_entry *region_key(struct aperture *aperture, uint32_t key)
{
	const struct key_entry *entry = aperture ? key_entry_at(aperture, key) : NULL;

	return entry && entry->kind >= KEY_ORDINARY && !entry->window ? entry : NULL;
}

static bool is_only_lkey(const struct key_entry *entry, uint32_t key)
{
	return entry && entry->lkey == key && entry->rkey != key;
}

bool check_lkey(struct checker *checker, const struct work *work, uint32_t lkey)
{
	const struct key_entry *entry = region_key(checker->nic->config.aperture, lkey);

	if (!entry || entry->rkey != lkey || entry->lkey == lkey)
		return false;
	report_finding(
		checker, FINDING(CHECK_KEY_MIXUP, { { "posted", work->posted } }),
		WORK_FORMAT
		": the lkey of this %s, %#x, is the region's rkey; its lkey is %#x. " KEYS_DIFFER,
		WORK_ARGUMENTS(work), work_name(work), lkey, entry->lkey);
	return true;
}

void check_rkey(struct checker *checker, struct qp_notes *notes, struct work *work)
{
	const struct qp *qp = work->queue->qp;
	struct aperture *aperture = peer_aperture(checker, qp);
	const struct key_entry *entry = region_key(aperture, work->rkey);

	work->awaits_peer = !aperture && qp->path.is_local;
	notes->awaits_peer |= work->awaits_peer;
	if (is_only_lkey(entry, work->rkey))
		report_finding(checker, FINDING(CHECK_KEY_MIXUP, { { "posted", work->posted } }),
			       WORK_FORMAT
			       ": the rkey of this %s, %#x, is the lkey of the peer's region; its "
			       "rkey is %#x. " KEYS_DIFFER,
			       WORK_ARGUMENTS(work), work_name(work), work->rkey, entry->rkey);
	else if (entry && entry->rkey == work->rkey && (entry->access & IBV_ACCESS_ON_DEMAND) &&
		 transport_is_reliable(qp->transport) && !qp->attr.rnr_retry)
		report_finding(checker, FINDING(CHECK_ODP_RNR, { { "posted", work->posted } }),
			       WORK_FORMAT
			       ": this %s goes to an on-demand region, and rnr_retry is 0. "
			       "Hardware answers a page fault with an RNR NAK, so the first "
			       "absent page fails it with status 13",
			       WORK_ARGUMENTS(work), work_name(work));
}

void check_early_rkeys(struct checker *checker, struct qp_notes *notes)
{
	if (likely(!notes->awaits_peer) || !peer_aperture(checker, notes->sends.qp))
		return;
	notes->awaits_peer = false;
	list_for_each(link, &notes->sends.work) {
		if (work_at(link)->awaits_peer)
			check_rkey(checker, notes, work_at(link));
	}
}

/* The owner of the key hears of it too: the requester may be on another host, or unchecked. */
void access_refused(struct checker *checker, const struct event *event)
{
	const struct access_report *access = event->access;
	const struct qp *qp = event->qp;

	if (!access || !access->is_remote ||
	    (qp->path.is_local && qp_find(checker->nic, qp->attr.dest_qp_num)))
		return;

	const struct key_entry *entry = region_key(checker->nic->config.aperture, access->key);
	const struct region_notes *region =
		is_only_lkey(entry, access->key) ? notes_of_region(checker, entry->region) : NULL;

	if (region)
		report_finding(
			checker,
			FINDING(CHECK_KEY_MIXUP,
				{ { "the region was registered", region->notes.created } }),
			"QP %#x: its peer was given a region's lkey, %#x, in place of its rkey, "
			"%#x. " KEYS_DIFFER,
			qp->qpn, access->key, entry->rkey);
}
