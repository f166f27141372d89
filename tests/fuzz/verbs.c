/* Sequences of verbs on one context, which is closed with whatever the input has left in it. */
#include "verbs.h"

#include "host/engine.h"

static struct ibv_context *keeper; /* so that the engine runs on between inputs */
static struct objects objects;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct ibv_device **devices;

	/* Low limits are within an input's reach, and keep it quick. */
	hosted_start("max-message=64k,max-qp-wr=64,max-cqe=1024,max-srq-wr=64,max-qp=16,max-mr=16");
	devices = ibv_get_device_list(NULL);
	check(devices && (keeper = ibv_open_device(*devices)));
	ibv_free_device_list(devices);
	return 0;
}

static void make_pair(struct ibv_qp *pair[2], struct input *input)
{
	enum ibv_qp_type type =
		take_one_of(input, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND);

	pair[0] = objects_create_qp(&objects, type, input);
	pair[1] = objects_create_qp(&objects, type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type,
				    input);
	for (unsigned i = 0; i < 2 && pair[0] && pair[1]; i++)
		qp_connect(pair[i], NULL, pair[!i]->qp_num, input);
}

static void take_step(struct input *input)
{
	unsigned slot = take_below(input, SLOTS), choice = take_number(input, 1),
		 step = choice % 16;
	struct ibv_qp *qp = objects.qps[slot];

	if (step < 7 && !qp)
		make_pair(&objects.qps[slot & ~1], input);
	else if (step < 5)
		work_post_sends(&objects, qp, input);
	else if (step < 7)
		work_post_receives(&objects, qp, input);
	else if (step < 9)
		work_poll(&objects, input);
	else if (step < 12)
		objects_create(&objects, input);
	else if (step < 14)
		objects_change(&objects, input);
	else
		objects_destroy(&objects, input);
	if (choice < 0xc0)
		hosted_drive();
}

static void check_nothing_is_left(void)
{
	struct host *host;

	must_succeed(host_find(&host, &why));

	const struct nic *nic = host_enter(host);

	check(!nic->qp_count && !nic->cq_count && !nic->srq_count && !nic->pd_count);
	check(!nic->key_count && !nic->multicast_group_count);
	host_leave(host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	objects_open(&objects, keeper->device);
	while (input.left)
		take_step(&input);
	check(!ibv_close_device(objects.context));
	hosted_drive();
	check_nothing_is_left();
	hosted_check();
	return 0;
}
