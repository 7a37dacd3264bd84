// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <fcntl.h>
#include <libgen.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "check.h"
#include "identity.h"
#include "tool.h"

/* The pingpong programs print this, and still exit with 0. */
#define BAD_DATA "invalid data"

void tool_start(struct tool *tool, const char *command)
{
	char *line, *self;
	int ends[2], input[2];

	CHECK(self = realpath("/proc/self/exe", NULL));
	CHECK(asprintf(&line, "LD_PRELOAD='%s/tool_preload.so':${LD_PRELOAD-} exec %s",
		       dirname(self), command) > 0);
	CHECK(!pipe2(ends, O_CLOEXEC) && !pipe2(input, O_CLOEXEC));

	*tool = (struct tool){ .pid = fork(), .pipe = ends[0], .input = input[1] };
	CHECK(tool->pid >= 0);
	if (!tool->pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(input[0], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		dup2(ends[1], STDERR_FILENO);
		execl("/bin/sh", "sh", "-c", line, NULL);
		_exit(127);
	}
	close(input[0]);
	close(ends[1]);
	free(line);
	free(self);
}

/* Reads more output, and returns false at its end. A tool that hangs is killed. */
static bool read_more(struct tool *tool)
{
	ssize_t count;

	if (!await_readable(tool->pipe))
		kill(tool->pid, SIGKILL);
	count = read(tool->pipe, tool->output + tool->length,
		     sizeof(tool->output) - 1 - tool->length);
	CHECK(count >= 0);
	tool->length += count;
	return count;
}

static void show_output(struct tool *tool)
{
	for (char *line = strtok(tool->output, "\n"); line; line = strtok(NULL, "\n"))
		note("| %s", line);
}

bool tool_listens(struct tool *tool)
{
	const char *report;

	while (!(report = strstr(tool->output + tool->scanned, PRELOAD_LISTENING))) {
		if (!read_more(tool)) {
			show_output(tool);
			return false;
		}
	}
	tool->scanned = report + 1 - tool->output;
	return true;
}

static bool printed(const struct tool *tool, const char *expression)
{
	regex_t regex;
	bool found;

	CHECK(!regcomp(&regex, expression, REG_EXTENDED | REG_NEWLINE | REG_NOSUB));
	found = !regexec(&regex, tool->output, 0, NULL, 0);
	regfree(&regex);
	return found;
}

static bool used_only(const struct tool *tool, const char *identity)
{
	const char *report = tool->output;
	size_t length = strlen(identity);
	bool opened = false;

	while ((report = strstr(report, PRELOAD_CONTEXT))) {
		report += strlen(PRELOAD_CONTEXT);
		if (strncmp(report, identity, length) || report[length] != '\n')
			return false;
		opened = true;
	}
	return opened;
}

/* Waits for the tool to exit, and returns its wait status. */
static int await_end(struct tool *tool)
{
	int status;

	close(tool->input);
	while (read_more(tool))
		;
	close(tool->pipe);
	CHECK(waitpid(tool->pid, &status, 0) == tool->pid);
	return status;
}

bool tool_ends(struct tool *tool)
{
	if (WIFEXITED(await_end(tool)))
		return true;
	show_output(tool);
	return false;
}

bool tool_succeeds(struct tool *tool, const char *summary)
{
	struct identity identity = requested_identity();
	int status = await_end(tool);

	if (status)
		note("the tool ended with wait status %#x", status);
	else if (!printed(tool, summary))
		note("the tool printed no line like /%s/", summary);
	else if (printed(tool, BAD_DATA))
		note("the tool received wrong bytes");
	else if (!used_only(tool, identity.text))
		note("the tool did not run on %s", identity.text);
	else
		return true;

	show_output(tool);
	return false;
}
