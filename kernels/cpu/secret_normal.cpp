#include "kernels/secret_normal.hpp"

#include <algorithm>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/simd.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr std::int64_t normals_per_group = lanes * normals_per_block;

/// The numbers of `lanes` consecutive blocks of the key stream, one block in each lane.
[[gnu::flatten]] std::array<double, normals_per_group> normal_group(const SecretNormal& kernel,
                                                                    std::int64_t group) {
  using Words [[gnu::vector_size(4 * lanes)]] = std::uint32_t;
  const auto first = chacha_input(kernel.key, kernel.stream, group * lanes);
  ChachaBlock<Words> input;
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = Words{} + first[i];
  // The first block's number is a multiple of `lanes`, so this never carries.
  for (std::uint32_t lane = 0; lane < lanes; ++lane) input[chacha_counter][lane] += lane;
  const auto words = std::bit_cast<ChachaBlock<std::array<std::uint32_t, lanes>>>(chacha20(input));

  std::array<std::array<double, lanes>, normals_per_block> by_lane;
  for (std::size_t i = 0; i < normals_per_block; i += 2) {
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const NormalPair pair = normal_pair(words[2 * i][lane], words[(2 * i) + 1][lane],
                                          words[(2 * i) + 2][lane], words[(2 * i) + 3][lane]);
      by_lane[i][lane] = pair.first;
      by_lane[i + 1][lane] = pair.second;
    }
  }
  std::array<double, normals_per_group> numbers;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = by_lane[i % normals_per_block][i / normals_per_block];
  }
  return numbers;
}

}  // namespace

void run(const SecretNormal& kernel, Host& host) {
  const std::int64_t groups = divide_up(kernel.count, normals_per_group);
  parallel_for_each(host, groups, 20 * kernel.count, [&](std::int64_t group) {
    const std::int64_t first = group * normals_per_group;
    std::copy_n(normal_group(kernel, group).begin(),
                std::min(normals_per_group, kernel.count - first), kernel.out + first);
  });
}

}  // namespace weft::kernels::cpu
