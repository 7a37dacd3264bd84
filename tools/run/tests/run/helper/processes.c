// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Threads, fork and exec, and the limits of a process. */
#include "helper.h"

#include <dirent.h>
#include <dlfcn.h>
#include <linux/netlink.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

static void verify_context(struct ibv_context *context)
{
	struct endpoint pair[2];

	create_pair(pair, context, context);
	verify_pair(pair);
	destroy_pair(pair);
}

/* traffic DEVICE DEVICE ROUNDS: prints the two QPNs, and stays until the input has ended. */
CASE(traffic)
{
	struct endpoint end;

	if (!fork_pair(&end, atoi(arguments[0]), atoi(arguments[1])))
		pause();
	verify_traffic(&end, atoi(arguments[2]));
	printf("%u %u\n", end.qp->qp_num, end.peer.qpn);
	CHECK_EQ(EOF, getchar());
}

static pthread_barrier_t barrier;
static struct ibv_context *shared_context;

static void *use_both_contexts(void *unused)
{
	struct ibv_context *own;

	/* Every thread makes the process's first call. */
	pthread_barrier_wait(&barrier);
	own = open_device(0);
	if (pthread_barrier_wait(&barrier))
		shared_context = open_device(0);
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < 4; i++)
		verify_context(i % 2 ? own : shared_context);
	CHECK(!ibv_close_device(own));
	return unused;
}

CASE(threads)
{
	pthread_t all[8];

	CHECK(!pthread_barrier_init(&barrier, NULL, 8));
	for (int i = 0; i < 8; i++)
		CHECK(!pthread_create(&all[i], NULL, use_both_contexts, NULL));
	for (int i = 0; i < 8; i++)
		CHECK(!pthread_join(all[i], NULL));
}

/* libibverbs warns if this directory is missing, and about each entry that it cannot find there. */
CASE(no_providers)
{
	DIR *directory = opendir("/nonexistent/libibverbs.d");

	CHECK(directory && !readdir(directory));
}

CASE(unrelated_calls)
{
	struct nlmsghdr message = { .nlmsg_len = sizeof(message), .nlmsg_type = NLMSG_MIN_TYPE };
	struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);

	CHECK(!dlopen("/nonexistent", RTLD_NOW));
	CHECK(!access("/", F_OK));
	CHECK(dlerror());
	CHECK(sendto(fd, &message, sizeof(message), 0, (void *)&kernel, sizeof(kernel)) < 0);
	CHECK(errno == ECONNREFUSED);
}

static void *outlive(void *main_thread)
{
	CHECK(!pthread_join((pthread_t)main_thread, NULL));
	AWAIT(access("/proc/self/exe", F_OK));
	verify_context(open_device(0));
	puts("done");
	/* The process must end now, although the library has a thread in it. */
	return NULL;
}

CASE(main_thread_exits)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, outlive, (void *)pthread_self()));
	pthread_exit(NULL);
}

/* Runs `use` in a child while the parent has QPs, which have to work throughout. */
static void fork_beside_pair(void (*use)(struct ibv_context *inherited))
{
	struct ibv_context *context = open_device(0);
	struct endpoint pair[2];
	pid_t child;

	create_pair(pair, context, context);
	verify_pair(pair);
	child = fork_child();
	if (!child) {
		use(context);
		exit(0);
	}
	verify_pair(pair);
	await_success(child);
	verify_pair(pair);
	destroy_pair(pair);
	verify_context(context);
}

static void use_own_context(struct ibv_context *inherited)
{
	struct ibv_context *own = open_device(0);

	CHECK(own != inherited);
	verify_context(own);
}

CASE(child_opens_context)
{
	fork_beside_pair(use_own_context);
}

CASE(child_inherits_context)
{
	fork_beside_pair(verify_context);
}

CASE(loopback)
{
	verify_context(open_device(0));
}

CASE(exec_with_context)
{
	struct endpoint end;
	int started[2];
	pid_t child;
	char byte;

	CHECK(!pipe(started));
	child = fork_pair(&end, 0, 0);
	if (!child) {
		post_receive(&end);
		CHECK_EQ(IBV_WC_SUCCESS, await_completion(&end).status);
		CHECK(dup2(started[1], STDOUT_FILENO) >= 0);
		execl("/proc/self/exe", "helper", "after_exec", NULL);
		CHECK(false);
	}
	close(started[1]);
	verify_traffic(&end, 1);
	CHECK_EQ(IBV_WC_SUCCESS, execute(&end, IBV_WR_SEND, 1));
	CHECK_EQ(1, read(started[0], &byte, 1));
	CHECK_EQ(IBV_WC_RETRY_EXC_ERR, execute(&end, IBV_WR_RDMA_WRITE, BUFFER_SIZE));
	CHECK_EQ(0, waitpid(child, NULL, WNOHANG));
}

CASE(after_exec)
{
	verify_context(open_device(0));
	puts("");
	pause();
}

CASE(closed_streams)
{
	struct ibv_context *context;

	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	close(STDERR_FILENO);
	context = open_device(0);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		CHECK(send(fd, "log", 3, 0) < 0);
	verify_context(context);
}

static volatile sig_atomic_t handled;

static void query_in_handler(int signal)
{
	struct ibv_port_attr port;

	CHECK(signal == SIGALRM && !ibv_query_port(shared_context, 1, &port));
	handled++;
}

CASE(verb_in_signal_handler)
{
	struct itimerval once = { .it_value.tv_usec = 500 };
	struct ibv_port_attr port;

	shared_context = open_device(0);
	signal(SIGALRM, query_in_handler);
	for (int i = 0; i < 50; i++) {
		CHECK(!setitimer(ITIMER_REAL, &once, NULL));
		while (handled == i)
			CHECK_EQ(0, ibv_query_port(shared_context, 1, &port));
	}
}

/* Opens as many completion channels as possible, and returns how many. */
static int open_channels(struct ibv_context *context, struct ibv_comp_channel *channels[256])
{
	int count = 0;

	while ((channels[count] = ibv_create_comp_channel(context)))
		CHECK(++count < 256);
	CHECK_EQ(EMFILE, errno);
	return count;
}

/* descriptors [LIMIT]: without a limit for this process, the fabric's has to be the lower one. */
CASE(descriptors)
{
	struct ibv_context *context = open_device(0);
	struct ibv_comp_channel *channels[256];
	struct endpoint pair[2];
	struct rlimit limit;
	int count;

	create_pair(pair, context, context);
	CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = arguments[0] ? strtoul(arguments[0], NULL, 10) : limit.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
	count = open_channels(context, channels);
	CHECK(!ibv_open_device(context->device));
	verify_pair(pair);

	/* The fabric has to take an unread event out of its pipe. */
	CHECK_EQ(0, ibv_req_notify_cq(pair[0].cq, 0));
	post_send(&pair[0], IBV_WR_RDMA_WRITE, 1);
	CHECK_EQ(1, poll(&(struct pollfd){ pair[0].channel->fd, POLLIN, 0 }, 1, -1));
	destroy_pair(pair);

	while (count--)
		CHECK_EQ(0, ibv_destroy_comp_channel(channels[count]));
	verify_context(open_device(0));
}

CASE(not_dumpable)
{
	struct ibv_device **devices;

	CHECK(!prctl(PR_SET_DUMPABLE, 0));
	devices = ibv_get_device_list(NULL);
	puts(devices && devices[0] && ibv_open_device(devices[0]) ? "opened" : "refused");
}

CASE(not_dumpable_later)
{
	struct ibv_context *context = open_device(0);

	CHECK(!prctl(PR_SET_DUMPABLE, 0));
	for (int i = 0; i < 8; i++)
		verify_context(context);
}
