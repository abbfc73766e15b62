#include "actors/node/remote_ops/stream_timer.hpp"

#include <algorithm>

namespace weft::actors {

void StreamTimer::note_step(const detail::SourceRef& line) {
  constexpr std::size_t remembered_lines = 8;
  if (!line) return;
  std::erase_if(step_lines_, [&](const detail::SourceRef& known) { return *known == *line; });
  if (step_lines_.size() == remembered_lines) step_lines_.erase(step_lines_.begin());
  step_lines_.push_back(line);
}

double StreamTimer::optimizer_fraction(const detail::Program& program) const {
  const auto of_a_step = [&](const detail::Instruction& instruction) {
    const Source* source = instruction.source.get();
    return source != nullptr && std::ranges::any_of(step_lines_, [&](const auto& line) {
             return line->line == source->line && *line == *source;
           });
  };
  return static_cast<double>(std::ranges::count_if(program.instructions, of_a_step)) /
         static_cast<double>(program.instructions.size());
}

void StreamTimer::begin_work(Time now, Work work) {
  work_ = work;
  working_since_ = now;
}

void StreamTimer::end_work(Time now) {
  if (!working_since_) return;
  const double spent = seconds(now - *working_since_);
  working_since_.reset();
  if (work_.optimizer_fraction > 0) optimizer_.add(spent * work_.optimizer_fraction);
  (work_.is_backward ? backward_ : forward_).add(spent * (1 - work_.optimizer_fraction));
}

void StreamTimer::end_wait(Time now, const std::string& peer) {
  monitoring::Series*& waited = waits_[peer];
  if (waited == nullptr) waited = &series(monitoring::Metric::node_wait, peer);
  waited->add(seconds(now - waiting_since_.value_or(now)));
  waiting_since_.reset();
}

}  // namespace weft::actors
