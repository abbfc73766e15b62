#include "actors/driver/constant_cache.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

namespace weft::actors {
namespace {

using detail::Instruction;

/// By its bits, since 0 and -0 differ.
using Number = std::tuple<DType, std::uint64_t, std::int64_t>;

struct Candidate {
  Id id = 0;
  Number number;
  bool is_freed = false;
  bool leaves = false;
  Candidate* first = nullptr;  ///< Of those with its number that can be shared, itself included.
  int living = 0;              ///< Of a first: how many it stands for that are yet to be freed.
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
    // The first of a number must stay the first in the batch, so only the index is sorted.
    for (Candidate& each : all_) by_id_.push_back(&each);
    std::ranges::sort(by_id_, {}, &Candidate::id);
  }

  Candidate* find(Id id) const {
    const auto found = std::ranges::lower_bound(by_id_, id, {}, &Candidate::id);
    return found != by_id_.end() && (*found)->id == id ? *found : nullptr;
  }

  /// The one that stands for `id`, if any does.
  Candidate* first_of(Id id) const {
    const Candidate* own = find(id);
    return own != nullptr ? own->first : nullptr;
  }

  /// Returns whether any two are alike.
  bool group(const std::vector<Step>& steps) {
    if (all_.size() < 2) return false;
    for (const Step& step : steps) {
      if (const auto* send = std::get_if<Send>(&step)) {
        if (Candidate* own = find(send->value)) own->leaves = true;
      } else if (const auto* free = std::get_if<Free>(&step)) {
        for (const Id id : free->values) {
          if (Candidate* own = find(id)) own->is_freed = true;
        }
      }
    }
    std::map<Number, Candidate*> firsts;
    bool any = false;
    for (Candidate& each : all_) {
      if (!each.is_freed || each.leaves) continue;
      each.first = firsts.try_emplace(each.number, &each).first->second;
      any |= ++each.first->living > 1;
    }
    return any;
  }

 private:
  std::vector<Candidate> all_;
  std::vector<Candidate*> by_id_;
};

/// Returns whether anything is left of the step.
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
    if (first == nullptr || --first->living == 0) free->values[kept++] = first ? first->id : id;
  }
  free->values.resize(kept);
  return kept > 0;
}

}  // namespace

void share_constants(std::vector<Step>& steps) {
  // A pass names values too, but none of those is freed until its batch has left.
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
