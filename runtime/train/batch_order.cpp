#include "runtime/train/batch_order.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/philox.hpp"

namespace weft::detail {

double schedule_time(const Round& round, std::int64_t step, std::int64_t steps) {
  return std::max(static_cast<double>(round.number) - 1, 0.0) +
         (static_cast<double>(step) / static_cast<double>(steps));
}

BatchOrder::BatchOrder(const Schedule& schedule, std::int64_t rows, const Round& round,
                       const std::string& site)
    : schedule_(schedule),
      seed_(
          kernels::random_bits(round.seed, site.size(), static_cast<std::uint64_t>(round.number))),
      order_(static_cast<std::size_t>(rows)) {
  for (const char c : site) seed_ = kernels::random_bits(seed_, 0, static_cast<unsigned char>(c));
  std::iota(order_.begin(), order_.end(), 0);
}

std::int64_t BatchOrder::steps() const {
  return schedule_.steps.value_or(Dim(steps_per_epoch()) * schedule_.epochs);
}

std::vector<std::int64_t> BatchOrder::rows(std::int64_t step) {
  while (schedule_.shuffle && shuffled_epochs_ <= step / steps_per_epoch()) {
    const auto stream = static_cast<std::uint64_t>(++shuffled_epochs_);
    for (std::size_t i = order_.size(); i > 1; --i) {
      std::swap(order_[i - 1], order_[kernels::random_bits(seed_, stream, i) % i]);
    }
  }
  const std::int64_t first = step % steps_per_epoch() * schedule_.batch;
  const std::int64_t count = std::min(schedule_.batch, std::ssize(order_) - first);
  return {order_.begin() + first, order_.begin() + first + count};
}

std::int64_t BatchOrder::key(std::int64_t step) const {
  return static_cast<std::int64_t>(
      kernels::random_bits(seed_, 0, static_cast<std::uint64_t>(step)));
}

std::int64_t BatchOrder::steps_per_epoch() const {
  return (std::ssize(order_) + schedule_.batch - 1) / schedule_.batch;
}

}  // namespace weft::detail
