#include "actors/driver/step_log.hpp"

#include <fmt/core.h>

#include "runtime/tensor/atomic_update.hpp"

namespace weft::actors {
namespace {

constexpr std::size_t max_entries = 256;
constexpr std::size_t max_described = 3;

using Names = std::set<std::string>;

/// "alice, bob and home".
std::string listed(const Names& names) {
  std::string text;
  std::size_t left = names.size();
  for (const std::string& name : names) {
    text += name;
    if (--left > 0) text += left == 1 ? " and " : ", ";
  }
  return text;
}

std::string describe(const Source& source, const Names& skipped, const Names& stepped,
                     const Names& silent) {
  std::string text =
      fmt::format("the step at {} changed nothing on {}", to_string(source), listed(skipped));
  if (!stepped.empty()) text += fmt::format(", and {} stepped", listed(stepped));
  if (!silent.empty()) text += fmt::format(", and {} did not say", listed(silent));
  return stepped.empty() && silent.empty() ? text + ", and no node stepped" : text;
}

}  // namespace

void StepLog::add(Id number, const detail::OptimizerStep& step, const std::vector<Place>& places) {
  if (entries_.size() == max_entries) entries_.pop_front();
  Entry& entry = entries_.emplace_back(Entry{number, step});
  for (const Place& place : places) {
    entry.streams.emplace_back(stream_at(place), to_string(place));
    unconfirmed_[stream_at(place)] = number;
  }
}

void StepLog::confirm(const StreamKey& stream, Id number) {
  const auto last = unconfirmed_.find(stream);
  if (last != unconfirmed_.end() && last->second < number) unconfirmed_.erase(last);
}

std::set<StreamKey> StepLog::take_unconfirmed() {
  std::set<StreamKey> streams;
  for (const auto& [stream, last] : std::exchange(unconfirmed_, {})) streams.insert(stream);
  return streams;
}

std::string StepLog::explain(std::string error, Id number, const std::set<StreamKey>& asked,
                             const std::map<StreamKey, Acknowledged>& answers) const {
  for (const auto& [stream, answer] : answers) {
    if (!answer.cause || error.find(*answer.cause) != std::string::npos) continue;
    error += "; an update failed too: " + *answer.cause;
  }
  std::size_t failed = 0;
  for (const Entry& entry : entries_) {
    if (entry.number > number) break;
    Names skipped;
    Names stepped;
    Names silent;
    if (entry.step.at_home) stepped.insert(to_string(Place()));
    for (const auto& [stream, name] : entry.streams) {
      const auto answer = answers.find(stream);
      if (answer == answers.end()) {
        (asked.contains(stream) ? silent : stepped).insert(name);
      } else if (const Id first = answer->second.first_skipped;
                 first != 0 && first <= entry.number) {
        skipped.insert(name);
        entry.step.skipped->add(name);
      } else {
        stepped.insert(name);
      }
    }
    if (skipped.empty() || ++failed > max_described) continue;
    error += "; " + describe(*entry.step.source, skipped, stepped, silent);
  }
  if (failed > max_described) {
    const std::size_t more = failed - max_described;
    error += fmt::format("; {} later step{} failed too", more, more == 1 ? "" : "s");
  }
  return error;
}

}  // namespace weft::actors
