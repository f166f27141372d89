/* Fault rules on simulated devices. Once a device has had one, its traffic takes the injector. */
#include "sim/environment.h"

static struct sim_device *device_of(struct injector *injector)
{
	return container_of(injector, struct sim_device, injector);
}

static uint64_t now(struct injector *injector)
{
	return device_of(injector)->sim->network.now;
}

static bool admit(struct injector *injector, struct qp *qp, const struct path *path,
		  struct packet_header *header)
{
	return sim_has_room(device_of(injector), qp);
}

/* The receiver of a corrupt one would drop it. */
static bool send_packet(struct injector *injector, const struct tapped_packet *packet)
{
	struct iovec piece = { (void *)packet->payload, packet->header.length };
	struct burst burst = { packet->header, &packet->path, &piece, 1 };

	if (!packet->is_corrupt)
		sim_send_slice(device_of(injector), qp_find(injector->nic, packet->qpn), &burst, 0,
			       packet->header.length);
	return true;
}

static void deliver(struct injector *injector, const struct tapped_packet *packet)
{
	if (!packet->is_corrupt)
		nic_receive(injector->nic, &packet->header, packet->payload, &packet->path);
}

static struct verdict inject(struct nic *nic, const struct injection_site *site)
{
	return injector_judge(&sim_device_of(nic)->injector, site);
}

static enum probing probing(struct nic *nic, const struct qp *qp)
{
	return injector_probing(&sim_device_of(nic)->injector);
}

static const struct injector_ops ops = {
	.now = now,
	.admit = admit,
	.send = send_packet,
	.deliver = deliver,
};

void sim_init_rules(struct sim_device *device)
{
	injector_init(&device->injector, &ops, device->sim->config.seed);
	device->injector.nic = &device->nic;
	device->injector.ports = &device->port;
}

int sim_add_rule(struct sim_device *device, const char *text, struct active_rule **active,
		 struct refusal *why)
{
	struct rule rule;
	int error = rule_parse(text, &rule, why) ?:
			    injector_add(&device->injector, &rule, ANY_DEVICE, active, why);

	if (error)
		return error;
	device->has_rules = true;
	device->nic.config.ops.inject = inject;
	device->nic.config.ops.probing = probing;
	nic_watch(&device->nic, true);
	injector_expire(&device->injector);
	return 0;
}
