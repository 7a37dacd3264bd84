// SPDX-License-Identifier: GPL-2.0 OR MIT
// Usage: allreduce DEVICE GID-INDEX RANK RANKS FOLDER
//
// Sums 4 MiB of floats over all ranks with gloo's ibverbs transport, and checks every one.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

int main(int argc, char **argv)
{
	if (argc != 6)
		return 2;
	const int rank = std::stoi(argv[3]), ranks = std::stoi(argv[4]), count = 1 << 20;
	auto device = gloo::transport::ibverbs::CreateDevice({ argv[1], 1, std::stoi(argv[2]) });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[5]);
	std::vector<float> values(count);

	context->setTimeout(std::chrono::minutes(10));
	context->connectFullMesh(store, device);
	for (int i = 0; i < count; i++)
		values[i] = (rank + 1) * (i % 1000);
	gloo::AllreduceRingChunked<float> allreduce(context, { values.data() }, count);
	allreduce.run();

	// gloo does not wait for its last sends, and aborts if a buffer is destroyed before they have
	// completed. Each rank therefore waits for the others, and then runs no destructor.
	store.set("done" + std::to_string(rank), { 1 });
	for (int other = 0; other < ranks; other++)
		store.wait({ "done" + std::to_string(other) }, std::chrono::minutes(10));
	for (int i = 0; i < count; i++) {
		if (values[i] != ranks * (ranks + 1) / 2 * (i % 1000)) {
			std::fprintf(stderr, "element %d is %f\n", i, values[i]);
			return 1;
		}
	}
	std::_Exit(0);
}
