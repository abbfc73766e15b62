#include "runtime/federated/site_state_store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <weft/checkpoint.hpp>
#include <weft/lora.hpp>

#include "runtime/base/file.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".checkpoint";

std::string file_name(std::int64_t round) {
  return fmt::format("{}{}", round, suffix);
}

bool needs(const StateVersion& state_version, std::int64_t round) {
  return round == state_version.basis ||
         (round >= state_version.keep_from && round <= state_version.keep_until);
}

void require_room(std::size_t rounds) {
  if (rounds < SiteStateStore::max_rounds) return;
  throw Error(
      fmt::format("it holds its state of {} rounds, and no later checkpoint is confirmed", rounds));
}

}  // namespace

void SiteStateStore::check_room_for(const std::string& job) const {
  const fs::path folder = folder_of(job);
  if (state_dir_.empty() || fs::exists(folder) || !fs::exists(folder.parent_path())) return;
  const auto jobs = std::ranges::distance(fs::directory_iterator(folder.parent_path()));
  if (std::cmp_less(jobs, max_jobs_on_disk)) return;
  throw Error(fmt::format("it keeps the state of {} jobs; its owner must remove some from jobs/",
                          max_jobs_on_disk));
}

std::optional<Weights> SiteStateStore::load(const std::string& job, std::int64_t round) const {
  if (!state_dir_.empty()) {
    const fs::path file = folder_of(job) / file_name(round);
    if (!fs::exists(file)) return {};
    try {
      return Checkpoint::load(file).state;
    } catch (const Error& error) {
      throw Error(fmt::format("{}; remove it to start that state afresh", error.what()));
    }
  }
  const auto found = std::ranges::find(held_, job, &decltype(held_)::value_type::first);
  if (found == held_.end() || !found->second.contains(round)) return {};
  return found->second.at(round);
}

void SiteStateStore::keep(const std::string& job, std::int64_t round, const Weights& state,
                          const StateVersion& state_version) {
  if (state_dir_.empty()) return keep_in_memory(job, round, state, state_version);
  keep_on_disk(job, round, state, state_version);
}

void SiteStateStore::publish(const std::string& job, const Plan& model) const {
  const PrivateFiles private_files;
  if (state_dir_.empty()) return;
  const fs::path file = folder_of(job) / "model.plan";
  has_lora(model) ? save_without_frozen(file, model) : model.save(file);
}

void SiteStateStore::keep_in_memory(const std::string& job, std::int64_t round,
                                    const Weights& state, const StateVersion& state_version) {
  auto found = std::ranges::find(held_, job, &decltype(held_)::value_type::first);
  if (found == held_.end()) found = held_.emplace(held_.end(), job, States());
  held_.splice(held_.begin(), held_, found);
  if (held_.size() > max_jobs_in_memory) held_.pop_back();

  States& states = found->second;
  std::erase_if(states, [&](const auto& entry) { return !needs(state_version, entry.first); });
  require_room(states.size());
  states[round] = state;
}

void SiteStateStore::keep_on_disk(const std::string& job, std::int64_t round, const Weights& state,
                                  const StateVersion& state_version) const {
  const fs::path folder = folder_of(job);
  check_room_for(job);
  for (const fs::path& each : {state_dir_, folder.parent_path(), folder}) make_private_folder(each);

  std::size_t kept = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    std::int64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    const bool is_state = name == file_name(number);
    if (is_state && needs(state_version, number)) {
      ++kept;
    } else if (is_state || name.ends_with(".part")) {
      fs::remove(entry);
    }
  }
  require_room(kept);
  const PrivateFiles private_files;
  Checkpoint{.job = job, .round = round, .state = state}.save(folder / file_name(round));
}

}  // namespace weft::detail
