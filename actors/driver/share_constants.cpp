#include "actors/driver/share_constants.hpp"

#include <bit>
#include <map>
#include <memory_resource>
#include <tuple>
#include <unordered_map>

namespace weft::actors {
namespace {

using detail::Instruction;

/// A scalar's dtype and value. A real value is compared by its bits, since 0 and -0 differ.
using Number = std::tuple<DType, std::uint64_t, std::int64_t>;

/// A scalar constant that the batch creates.
struct Candidate {
  Id id = 0;
  Number number;
  bool is_freed = false;
  bool is_sent = false;
  /// The first shareable candidate with the same value, which may be this one.
  Candidate* first = nullptr;
  int unfreed = 0;  ///< In a `first`: how many of its group are not yet freed.
};

class Candidates {
 public:
  explicit Candidates(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const auto* made = std::get_if<Instruction>(&step);
      if (made == nullptr || made->op != Op::full) continue;
      const Attributes& of = made->attributes;
      if (std::get<Shape>(of[0]).rank() + std::get<Shape>(of[4]).rank() > 0) continue;
      all_.push_back(
          {made->outputs[0],
           {std::get<DType>(of[1]), std::bit_cast<std::uint64_t>(std::get<double>(of[2])),
            std::get<std::int64_t>(of[3])}});
    }
    by_id_.reserve(all_.size());
    for (Candidate& each : all_) by_id_.emplace(each.id, &each);
  }

  Candidate* find(Id id) const {
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second : nullptr;
  }

  /// The candidate that replaces `id`, or null.
  Candidate* first_of(Id id) const {
    const Candidate* own = find(id);
    return own != nullptr ? own->first : nullptr;
  }

  /// Groups the shareable candidates by value. Returns whether any two are equal.
  bool group(const std::vector<Step>& steps) {
    if (all_.size() < 2) return false;
    for (const Step& step : steps) {
      if (const auto* send = std::get_if<Send>(&step)) {
        if (Candidate* own = find(send->value)) own->is_sent = true;
      } else if (const auto* free = std::get_if<Free>(&step)) {
        for (const Id id : free->values) {
          if (Candidate* own = find(id)) own->is_freed = true;
        }
      }
    }
    std::map<Number, Candidate*> firsts;
    bool any = false;
    for (Candidate& each : all_) {
      if (!each.is_freed || each.is_sent) continue;
      each.first = firsts.try_emplace(each.number, &each).first->second;
      any |= ++each.first->unfreed > 1;
    }
    return any;
  }

 private:
  /// In the order of the batch, so that the earliest of equal constants is kept.
  std::vector<Candidate> all_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<Id, Candidate*> by_id_{&memory_};
};

/// Rewrites a step to use the shared constants. Returns false if the step is no longer needed.
bool rewrite(Step& step, const Candidates& candidates) {
  if (auto* instruction = std::get_if<Instruction>(&step)) {
    for (Id& id : instruction->inputs) {
      if (const Candidate* first = candidates.first_of(id)) id = first->id;
    }
    if (instruction->op != Op::full) return true;
    const Candidate* first = candidates.first_of(instruction->outputs[0]);
    return first == nullptr || first->id == instruction->outputs[0];
  }
  auto* free = std::get_if<Free>(&step);
  if (free == nullptr) return true;
  std::size_t kept = 0;
  for (const Id id : free->values) {
    Candidate* first = candidates.first_of(id);
    if (first == nullptr || --first->unfreed == 0) free->values[kept++] = first ? first->id : id;
  }
  free->values.resize(kept);
  return kept > 0;
}

}  // namespace

void share_constants(std::vector<Step>& steps) {
  // A backward pass also refers to values by id, but those are never freed before their batch is
  // sent, so they are not merged.
  Candidates candidates(steps);
  if (!candidates.group(steps)) return;
  auto kept = steps.begin();
  for (Step& step : steps) {
    if (!rewrite(step, candidates)) continue;
    if (&*kept != &step) *kept = std::move(step);
    ++kept;
  }
  steps.erase(kept, steps.end());
}

}  // namespace weft::actors
