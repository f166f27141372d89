#include "host/cm/binding.h"

#include "host/cm/claim.h"
#include "host/cm/lease.h"
#include "host/process.h"
#include "host/system.h"

#include <stdlib.h>

#define MISS_LIFETIME (2 * MILLISECOND)

bool bindings_init(struct bindings *bindings, struct host *host)
{
	bindings->host = host;
	list_init(&bindings->leases);
	return hash_table_init(&bindings->by_port, host_random(host));
}

void bindings_free(struct bindings *bindings)
{
	for (size_t i = 0; i < ARRAY_SIZE(bindings->known); i++)
		tether_loosen(&bindings->known[i].tether);
	hash_table_free(&bindings->by_port);
}

static struct hash_key key_of(const struct cm_address *address)
{
	return (struct hash_key){ 0, address_service_id(address) };
}

static struct port_use use_of(const struct binding *binding)
{
	struct port_use use = port_use_of(&binding->address);

	use.is_family_only = binding->is_family_only;
	use.is_shared = binding->is_shared;
	return use;
}

static int check_own_bindings(struct bindings *bindings, const struct binding *binding,
			      struct refusal *why)
{
	for (struct hash_node *node =
		     hash_table_find(&bindings->by_port, key_of(&binding->address));
	     node; node = hash_table_find_next(node)) {
		const struct binding *other = container_of(node, struct binding, by_port);

		if (other != binding && port_uses_conflict(use_of(binding), use_of(other)))
			return refuse(why, EADDRINUSE, "another ID of this process is bound to %s",
				      address_text(&other->address).text);
	}
	return 0;
}

static int check_other_processes(struct bindings *bindings, struct port_use use,
				 struct refusal *why)
{
	struct holder *holders;
	size_t count;
	int error = claims_list(&holders, &count, why);

	if (error)
		return error;
	for (size_t i = 0; i < count && !error; i++) {
		struct port_use other;

		if (holders[i].member == host_member(bindings->host))
			continue;
		if (claim_parse(&holders[i], &other) ?
			    port_uses_conflict(use, other) && claim_is_live(&holders[i]) :
			    lessee_uses(&holders[i], use))
			error = refuse(
				why, EADDRINUSE,
				"another process has port %u (--fabric private keeps runs apart)",
				use.port);
	}
	free(holders);
	return error;
}

/*
 * Two claimants that see each other both withdraw. Each then looks again, and at most one of them
 * can still find the other there; so a free port is never refused to both.
 */
static int claim_port(struct bindings *bindings, struct binding *binding, struct refusal *why)
{
	struct port_use use = use_of(binding);
	struct claim *claim;
	int error = check_own_bindings(bindings, binding, why);

	while (!error) {
		error = claim_create(bindings->host, use, &claim, why);
		if (error)
			break;
		error = check_other_processes(bindings, use, why);
		if (!error) {
			claim_destroy(binding->claim);
			binding->claim = claim;
			leases_note_claim(&bindings->leases, use.port);
			break;
		}
		claim_destroy(claim);
		if (error == EADDRINUSE) {
			sleep_for(host_random(bindings->host) % MILLISECOND);
			error = check_other_processes(bindings, use, why);
		}
	}
	return error;
}

int binding_add(struct bindings *bindings, struct binding *binding, struct refusal *why)
{
	int error = binding->address.port ?
			    claim_port(bindings, binding, why) :
			    lease_take_port(bindings->host, &bindings->leases, &binding->address,
					    &binding->lease, why);

	if (!error)
		hash_table_insert(&bindings->by_port, &binding->by_port, key_of(&binding->address));
	return error;
}

int binding_listen(struct bindings *bindings, struct binding *binding, struct refusal *why)
{
	bool was_shared = binding->is_shared;
	int error = 0;

	binding->is_shared = false;
	if (!binding->claim || !claim_states(binding->claim, use_of(binding)))
		error = claim_port(bindings, binding, why);
	if (error)
		binding->is_shared = was_shared;
	binding->is_listening = !error;
	return error;
}

void binding_remove(struct bindings *bindings, struct binding *binding)
{
	hash_table_remove(&bindings->by_port, &binding->by_port);
	claim_destroy(binding->claim);
	if (binding->lease)
		lease_return_port(&bindings->leases, binding->lease, &binding->address);
}

struct binding *bindings_find_listener(struct bindings *bindings, const struct cm_address *address)
{
	for (struct hash_node *node = hash_table_find(&bindings->by_port, key_of(address)); node;
	     node = hash_table_find_next(node)) {
		struct binding *binding = container_of(node, struct binding, by_port);

		if (binding->is_listening && port_use_serves(use_of(binding), port_use_of(address)))
			return binding;
	}
	return NULL;
}

static const struct holder *recall_holder(struct bindings *bindings, struct port_use wanted)
{
	for (size_t i = 0; i < ARRAY_SIZE(bindings->known); i++) {
		struct known_claim *known = &bindings->known[i];

		if (!known->holder.member || !port_use_serves(known->use, wanted))
			continue;
		if (tether_holds(&known->tether) ||
		    tether_tie(&known->tether, bindings->host, &known->holder))
			return &known->holder;
		known->holder.member = 0;
	}
	return NULL;
}

static int find_holder(struct bindings *bindings, struct port_use wanted,
		       const struct holder **found, struct refusal *why)
{
	struct known_claim *known =
		&bindings->known[bindings->next_known % ARRAY_SIZE(bindings->known)];
	struct holder *holders;
	struct port_use use;
	size_t count;
	int error;

	if (host_now() < bindings->missed_until && port_use_serves(bindings->missed, wanted))
		return 0;
	error = claims_list(&holders, &count, why);
	if (error)
		return error;
	for (size_t i = 0; i < count && !*found; i++) {
		if (!claim_parse(&holders[i], &use) || use.is_shared ||
		    !port_use_serves(use, wanted) ||
		    !tether_tie(&known->tether, bindings->host, &holders[i]))
			continue;
		known->holder = holders[i];
		known->use = use;
		bindings->next_known++;
		*found = &known->holder;
	}
	if (!*found) {
		bindings->missed = wanted;
		bindings->missed_until = host_now() + MISS_LIFETIME;
	}
	free(holders);
	return 0;
}

static int find_claim(struct bindings *bindings, const struct cm_address *address,
		      const struct holder **holder, struct refusal *why)
{
	*holder = recall_holder(bindings, port_use_of(address));
	return *holder ? 0 : find_holder(bindings, port_use_of(address), holder, why);
}

int bindings_find_member(struct bindings *bindings, const struct cm_address *address,
			 uint32_t *member, struct refusal *why)
{
	const struct holder *holder = NULL;
	int error = bindings_find_listener(bindings, address) ?
			    0 :
			    find_claim(bindings, address, &holder, why);

	*member = holder ? host_member_of(bindings->host, holder->member) : 0;
	if (!*member)
		*member = host_member(bindings->host);
	return error;
}

uint32_t bindings_find_claimant(struct bindings *bindings, const struct cm_address *address)
{
	const struct holder *holder;
	struct refusal why;

	if (find_claim(bindings, address, &holder, &why))
		log_line("%s", why.text);
	return holder ? holder->member : 0;
}
