// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The program that the tests run under ferrule-run: helper CASE [ARGUMENT...] */
#include "helper.h"

#include <glob.h>
#include <sys/prctl.h>

static struct {
	const char *name;
	void (*run)(char **arguments);
} cases[64];
static int case_count;

void add_case(const char *name, void (*run)(char **arguments))
{
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

void fail(const char *file, int line, const char *what, long value)
{
	fprintf(stderr, "%s:%d: expected %s; the value or errno is %ld\n", file, line, what, value);
	_exit(1);
}

pid_t fork_child(void)
{
	pid_t child = fork();

	CHECK(child >= 0);
	if (!child)
		CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	return child;
}

void await_success(pid_t child)
{
	int status;

	CHECK_EQ(child, waitpid(child, &status, 0));
	CHECK_EQ(0, status);
}

static bool is_blocked_on(int fd)
{
	bool is_blocked = false;
	glob_t files;

	CHECK(!glob("/proc/self/task/*/syscall", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc && !is_blocked; i++) {
		FILE *file = fopen(files.gl_pathv[i], "r");
		int first;

		if (!file)
			continue;
		is_blocked = fscanf(file, "%*d %i", &first) == 1 && first == fd;
		fclose(file);
	}
	globfree(&files);
	return is_blocked;
}

void await_blocked_on(int fd)
{
	AWAIT(is_blocked_on(fd));
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	for (int i = 0; argc > 1 && i < case_count; i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run(argv + 2);
			return 0;
		}
	}
	fail(__FILE__, __LINE__, "the name of a case", 0);
}
