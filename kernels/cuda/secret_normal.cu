#include "kernels/cuda/for_each.cuh"
#include "kernels/geometry.hpp"
#include "kernels/secret_normal.hpp"

namespace weft::kernels::cuda {

// A thread for each block of the key stream.
void run(const SecretNormal& kernel, const Queue& queue) {
  for_each(queue, divide_up(kernel.count, normals_per_block), [=] __device__(Index block) {
    const auto words = chacha20(chacha_input(kernel.key, kernel.stream, block));
    for (std::size_t i = 0; i < words.size(); i += 4) {
      const NormalPair pair = normal_pair(words[i], words[i + 1], words[i + 2], words[i + 3]);
      const Index at = (block * normals_per_block) + static_cast<Index>(i / 2);
      if (at < kernel.count) kernel.out[at] = pair.first;
      if (at + 1 < kernel.count) kernel.out[at + 1] = pair.second;
    }
  });
}

}  // namespace weft::kernels::cuda
