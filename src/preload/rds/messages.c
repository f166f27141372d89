/* Each of libc's ways to send or receive, in terms of rds_send() and rds_receive(). */
#include "host/host.h"
#include "preload/rds/rds.h"

#include <limits.h>

ssize_t rds_sendto(const struct rds_call *call, const void *data, size_t length, int flags,
		   const struct sockaddr *address, socklen_t address_length)
{
	struct iovec piece = { (void *)data, MIN(length, INT_MAX) };

	return rds_send(call, &(struct msghdr){ (void *)address, address_length, &piece, 1 },
			flags);
}

ssize_t rds_sendmsg(const struct rds_call *call, const struct msghdr *message, int flags)
{
	struct msghdr ours;

	if (user_copy(&ours, message, sizeof(ours)))
		return -EFAULT;
	ours.msg_namelen = MIN(ours.msg_namelen, sizeof(struct sockaddr_storage));
	return rds_send(call, &ours, flags);
}

/* Linux adds MSG_EOR for a SOCK_SEQPACKET socket, which its RDS then refuses. */
ssize_t rds_writev(const struct rds_call *call, const struct iovec *pieces, int count)
{
	if (count < 0 || count > IOV_MAX)
		return -EINVAL;
	return rds_send(call, &(struct msghdr){ NULL, 0, (struct iovec *)pieces, count }, MSG_EOR);
}

/* A batch that has begun reports its length, so word of a lost message waits for the next call. */
static int end_batch(const struct rds_call *call, unsigned done, ssize_t result)
{
	if (!done)
		return (int)result;
	if (result < 0 && -result == rds_taken_error) {
		call->socket->error = rds_taken_error;
		rds_have_node_ring(call, call->socket);
	}
	return (int)done;
}

int rds_sendmmsg(const struct rds_call *call, struct mmsghdr *messages, unsigned count, int flags)
{
	unsigned done;

	rds_taken_error = 0;
	for (done = 0; done < MIN(count, IOV_MAX); done++) {
		ssize_t result = rds_sendmsg(call, &messages[done].msg_hdr, flags);

		if (result >= 0)
			result = user_copy(&messages[done].msg_len, &(unsigned){ result },
					   sizeof(unsigned));
		if (result < 0)
			return end_batch(call, done, result);
	}
	return (int)done;
}

ssize_t rds_recvfrom(const struct rds_call *call, void *data, size_t length, int flags,
		     struct sockaddr *address, socklen_t *address_length)
{
	struct msghdr message = { address, 0, &(struct iovec){ data, MIN(length, INT_MAX) }, 1 };
	ssize_t result;

	if (address && user_copy(&message.msg_namelen, address_length, sizeof(socklen_t)))
		return -EFAULT;
	result = rds_receive(call, &message, flags);
	if (result >= 0 && address &&
	    user_copy(address_length, &message.msg_namelen, sizeof(socklen_t)))
		return -EFAULT;
	return result;
}

ssize_t rds_recvmsg(const struct rds_call *call, struct msghdr *message, int flags)
{
	struct msghdr ours;
	ssize_t result = user_copy(&ours, message, sizeof(ours)) ?: rds_receive(call, &ours, flags);

	return result >= 0 && user_copy(message, &ours, sizeof(ours)) ? -EFAULT : result;
}

ssize_t rds_readv(const struct rds_call *call, const struct iovec *pieces, int count)
{
	if (count < 0 || count > IOV_MAX)
		return -EINVAL;
	if (!user_length(pieces, count))
		return 0;
	return rds_receive(call, &(struct msghdr){ NULL, 0, (struct iovec *)pieces, count }, 0);
}

/* As in the kernel, the timeout is looked at only after each message. */
int rds_recvmmsg(const struct rds_call *call, struct mmsghdr *messages, unsigned count, int flags,
		 struct timespec *timeout)
{
	uint64_t deadline = NEVER, now = 0;
	struct timespec left;
	ssize_t result = 0;
	unsigned done = 0;

	if (timeout) {
		if (user_copy(&left, timeout, sizeof(left)))
			return -EFAULT;
		if (left.tv_sec < 0 || (uint64_t)left.tv_nsec >= SECOND)
			return -EINVAL;
		deadline = host_now() + MIN(left.tv_sec, INT32_MAX) * SECOND + left.tv_nsec;
	}
	rds_taken_error = 0;
	while (done < count && now < deadline) {
		result = rds_recvmsg(call, &messages[done].msg_hdr,
				     done && flags & MSG_WAITFORONE ? flags | MSG_DONTWAIT : flags);
		if (result >= 0)
			result = user_copy(&messages[done].msg_len, &(unsigned){ result },
					   sizeof(unsigned));
		if (result < 0)
			break;
		done++;
		now = timeout ? host_now() : 0;
	}
	if (timeout && done) {
		uint64_t rest = deadline - MIN(now, deadline);

		left = (struct timespec){ rest / SECOND, rest % SECOND };
		user_copy(timeout, &left, sizeof(left));
	}
	return end_batch(call, done, result);
}
