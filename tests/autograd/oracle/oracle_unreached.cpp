// The rules for a parameter that a pass does not reach: "What a pass answers for" and "Several
// losses".

#include <algorithm>
#include <ranges>

#include "tests/autograd/oracle/oracle.hpp"

namespace weft::test {
namespace {

using enum Verdict::List;
using std::ranges::any_of;

class Unreached {
 public:
  Unreached(const Record& record, const PassQuery& pass, Index parameter)
      : record_(record), pass_(pass), parameter_(parameter) {
    for (const Index root : pass.roots) {
      for (const Path& path : record[root].paths) {
        if (path.parameter != parameter) continue;
        is_in_ancestry_ = true;
        if (!record[path.call].reached) hidden_.push_back(path);
      }
    }
    for (const Index call : record.calls(parameter)) {
      if (record[call].kind != Kind::no_grad && record[call].kind != Kind::read) {
        uses_.push_back(call);
      }
    }
  }

  Verdict judge() const {
    if (Names reads = gradients_in_loss(record_, pass_, parameter_); !reads.empty()) {
      reads.merge(explanations());
      return {missing, "a gradient in the loss", reads};
    }
    if (Names reads = dead_terms(record_, pass_, parameter_); !reads.empty()) {
      reads.merge(explanations());
      return {missing, "a number as a term", reads};
    }
    const std::string reason = reason_to_answer();
    if (reason.empty()) return {none, reason_for_silence()};
    const std::string overdue = reason_to_stop_waiting();
    const std::string live = hidden_.empty() ? live_result() : live_results_behind_cuts();
    if (live.empty() || !overdue.empty()) {
      Names why = explanations();
      if (!overdue.empty() && was_pending_on_any_thread()) why.merge(all_cuts());
      return {.list = missing,
              .rule = live.empty() ? reason : overdue,
              .explanations = why,
              .is_overdue = !overdue.empty()};
    }
    return {.list = pending, .rule = live, .awaited_call = awaited_call()};
  }

 private:
  template <class Timed>
  bool is_recent(const Timed& thing) const {
    return record_.is_recent_use(parameter_, thing.time, thing.thread, pass_.roots);
  }
  /// Whether the thread's previous pass listed it as pending, and no other has reached it since.
  bool was_pending() const {
    const RecordedPass& previous = record_.previous_pass();
    return previous.pending.contains(parameter_) &&
           previous.time > record_.last_pass_over(parameter_).time;
  }

  bool was_pending_on_any_thread() const {
    return any_of(record_.passes(), [&](const RecordedPass& pass) {
      return pass.pending.contains(parameter_) && &pass == &record_.previous_pass(pass.thread) &&
             pass.time > record_.last_pass_over(parameter_).time;
    });
  }

  /// The calls of its modules that no pass has answered by reaching it.
  std::vector<ModuleCall> open_module_calls() const {
    std::vector<ModuleCall> open;
    for (std::size_t i = 0; i < record_.module_calls().size(); ++i) {
      const ModuleCall& call = record_.module_calls()[i];
      const auto is_behind = [&](Index root) { return record_[root].module_calls.contains(i); };
      if (call.parameters.contains(parameter_) &&
          call.time > record_.last_pass_over(parameter_).time &&
          (any_of(pass_.roots, is_behind) || (is_recent(call) && !call.under_no_grad))) {
        open.push_back(call);
      }
    }
    return open;
  }

  /// Its first use on this thread since the previous pass.
  std::optional<Index> recent_use() const {
    std::optional<Index> first;
    Moment last = 0;
    for (const Index use : uses_) {
      if (!is_recent(record_[use])) continue;
      first = first.value_or(use);
      last = record_[use].time;
    }
    return last > record_.last_pass_over(parameter_).time ? first : std::nullopt;
  }

  bool has_read_another_threads_value() const {
    for (Index i = 0; i < record_.size(); ++i) {
      if (!record_.reads_from_another_thread(i, parameter_) || !is_recent(record_[i])) continue;
      if (any_of(record_[i].paths, [&](const Path& path) {
            return path.parameter == parameter_ && path.cut == i &&
                   record_[path.call].time > record_.last_pass_over(parameter_).time;
          })) {
        return true;
      }
    }
    return false;
  }

  std::string reason_to_answer() const {
    if (!hidden_.empty()) {
      const RecordedStep& call = record_[hidden_[0].call];
      if (call.thread != record_.thread) return "behind a cut on another thread";
      const bool is_trained = record_.last_pass_over(parameter_).time > call.time;
      return is_trained ? "behind a cut, though another call was reached" : "behind a cut";
    }
    if (has_read_another_threads_value()) return "read from another thread";
    if (recent_use()) return "used since the previous pass";
    if (!open_module_calls().empty()) return "its module was called";
    if (was_pending()) return "pending, and no live result is left";
    return pass_.parameters ? "asked for" : "";
  }

  std::string reason_for_silence() const {
    if (is_in_ancestry_) return "a carried state";
    const auto is_recent_step = [&](Index i) {
      return record_.is_recent(record_[i].time, record_[i].thread, pass_.roots);
    };
    return any_of(record_.calls(parameter_), is_recent_step) ? "only under NoGrad, or only printed"
                                                             : "not used";
  }

  /// Whether a tensor, or one that was computed from it, went into a cut that `matches`.
  template <class Matches>
  bool went_into(Index tensor, const Matches& matches) const {
    for (Index i = tensor + 1; i < record_.size(); ++i) {
      if (!record_[i].is_cut()) continue;
      for (const Index input : record_[i].inputs) {
        if (matches(record_[i], record_[input]) && record_.reach({input}).contains(tensor)) {
          return true;
        }
      }
    }
    return false;
  }

  bool is_live(Index tensor) const {
    if (record_[tensor].kind != Kind::function) return false;
    for (const Index i : record_.reach({tensor})) {
      const bool drops = !pass_.retain_graph && reached_.contains(i) && record_.keeps_values(i);
      if (record_[i].spent || drops) return false;
    }
    return !went_into(tensor, [](const Step& cut, const Step& input) {
      return !input.is_scalar && cause_of(cut) != Cause::detached;
    });
  }

  bool leads_to(Index tensor, Index step) const { return record_.reach({tensor}).contains(step); }

  std::string live_result() const {
    const auto helps = [&](Index held) { return leads_to(held, parameter_) && is_live(held); };
    if (!any_of(pass_.held, helps)) return {};
    return was_pending() ? "pending again" : "a live result";
  }

  bool has_optimizer_apart() const {
    bool has_one = false;
    for (const auto& [id, parameters] : record_.optimizers) {
      if (!parameters.contains(parameter_)) continue;
      if (any_of(parameters, [&](Index other) { return reached_.contains(other); })) return false;
      has_one = true;
    }
    return has_one;
  }

  std::string live_results_behind_cuts() const {
    const auto is_more_than_a_print = [](const Step& cut, const Step& input) {
      return cut.kind != Kind::read || !input.is_scalar;
    };
    const auto covers_every_call = [&](bool is_gan) {
      return std::ranges::all_of(hidden_, [&](const Path& path) {
        return any_of(pass_.held, [&](Index held) {
          return leads_to(held, path.call) && is_live(held) &&
                 (is_gan || !went_into(held, is_more_than_a_print));
        });
      });
    };
    if (covers_every_call(false)) return "a live result beside the cut";
    return has_optimizer_apart() && covers_every_call(true) ? "a GAN's generator" : "";
  }

  /// The last call that a live result led to, when the parameter became pending.
  Index awaited_call() const {
    if (was_pending()) return record_.previous_pass().pending.at(parameter_);
    Indices live;
    for (const Index held : pass_.held) {
      if (is_live(held)) live.insert(held);
    }
    const Indices awaited = record_.reach(live);
    return *std::ranges::find_if(uses_ | std::views::reverse,
                                 [&](Index call) { return awaited.contains(call); });
  }

  std::string reason_to_stop_waiting() const {
    const Moment reached = record_.last_pass_over(parameter_).time;
    Moment since = 0;
    bool is_unbroken = true;
    for (const RecordedPass& pass : record_.passes() | std::views::reverse) {
      if (pass.time <= reached) break;
      if (pass.overdue.contains(parameter_)) return "pending in vain before";
      if (pass.thread != record_.thread) continue;
      is_unbroken &= pass.pending.contains(parameter_);
      if (is_unbroken) since = pass.time;
    }
    if (since == 0) return {};

    if (!record_.reach(pass_.held).contains(awaited_call())) {
      return "pending, and its last call was dropped";
    }
    const bool was_skipped = any_of(record_.events(), [&](const Event& event) {
      return event.act == Act::step_without_gradient && event.parameter == parameter_ &&
             event.time > since && record_[uses_.back()].time > event.time;
    });
    return was_skipped ? "pending, skipped by a step and called again" : "";
  }

  std::string blame(Index cut) const {
    return explanation(cause_of(record_[cut]), site(record_[cut]));
  }

  Names all_cuts() const {
    Names all;
    for (Index i = 0; i < record_.size(); ++i) {
      for (const Path& path : record_[i].paths) {
        if (path.parameter == parameter_ && path.cut == i) all.insert(blame(i));
      }
    }
    return all;
  }

  Names explanations() const {
    Names all;
    for (const Path& path : hidden_) all.insert(blame(path.cut));
    if (!all.empty()) return all;

    // No cut is in the roots' ancestry. A cut since the previous pass explains more than "unused".
    all = all_cuts();
    const std::optional<Index> use = recent_use();
    bool has_recent_cut = false;
    for (Index i = 0; i < record_.size(); ++i) {
      for (const Path& path : record_[i].paths) {
        if (path.parameter != parameter_ || path.cut != i) continue;
        has_recent_cut |= use && is_recent(record_[path.call]) &&
                          record_[i].thread == record_[path.call].thread &&
                          !record_[i].under_no_grad && record_[i].kind != Kind::no_grad &&
                          path.call >= *use && (path.call != i || record_[i].kind == Kind::cut);
      }
    }
    if (has_recent_cut) return all;
    const auto unused_at = [&](const std::string& where) {
      all.insert(explanation(Cause::unused, where));
    };
    if (use && !was_pending_on_any_thread()) {
      std::set<int> threads;
      for (const Index call : uses_) {
        const RecordedStep& step = record_[call];
        if (is_recent(step) && threads.insert(step.thread).second) unused_at(site(step));
      }
      return all;
    }
    for (const Index call : uses_) unused_at(site(record_[call]));
    for (const ModuleCall& call : record_.module_calls()) {
      if (call.parameters.contains(parameter_)) unused_at(site("", "", call.line));
    }
    if (!use) unused_at(site("", "", record_[parameter_].line));
    return all;
  }

  const Record& record_;
  const PassQuery& pass_;
  const Index parameter_;
  const Indices reached_ = record_.reach(pass_.roots);
  bool is_in_ancestry_ = false;
  std::vector<Path> hidden_;  ///< From its calls that no pass has reached, over a cut, to a root.
  std::vector<Index> uses_;   ///< Its calls outside NoGrad.
};

}  // namespace

Verdict judge_unreached(const Record& record, const PassQuery& pass, Index parameter) {
  return Unreached(record, pass, parameter).judge();
}

}  // namespace weft::test
