#include <algorithm>
#include <array>
#include <utility>
#include <weft/federation.hpp>

#include "actors/cluster/scheduler_handle.hpp"
#include "actors/coordinator/rounds.hpp"
#include "actors/core/installation.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft {

struct Federation::State {
  State(const std::vector<Node>& sites, actors::Install install, const FederationOptions& options,
        const actors::ApprovalWait& wait)
      : rounds(std::make_shared<actors::Rounds>(
            install, options, actors::Membership(actors::peers_of(sites), options.open),
            wait.notice)),
        opening(rounds->opening()),
        job(sites, install, rounds, wait),
        among(options.among) {
    const std::stop_callback on_stop(options.stop, [this] { job.end("the job was stopped"); });
    opening.get();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { job.end("the federation was destroyed"); }

  static State& of(const std::unique_ptr<State>& state) {
    if (!state) throw Error("this federation has been moved from");
    return *state;
  }

  actors::Peers living() const {
    actors::Peers peers = actors::peers_of(job.runtime().node_registry().living());
    if (among.empty()) return peers;
    std::erase_if(peers,
                  [&](const auto& peer) { return std::ranges::count(among, peer.first) == 0; });
    return peers;
  }
  actors::Rounds::Post poster() const {
    return [this](actors::Packet request) { job.post(std::move(request)); };
  }

  std::shared_ptr<actors::Rounds> rounds;
  std::future<void> opening;
  actors::SchedulerHandle job;
  std::vector<std::string> among;
};

std::string_view to_string(RoundResult::Dropout::Cause cause) {
  constexpr std::array<std::string_view, 4> names{"lost", "late", "refused", "unfit"};
  return names.at(static_cast<std::size_t>(cause));
}

void FederationOptions::check(const TrainingConfig& config) const {
  if (!evaluation_only) config.check();
  actors::installation(config, *this);
}

Federation::Federation(const std::vector<Node>& sites, const TrainingConfig& config,
                       const FederationOptions& options) {
  if (!options.evaluation_only) config.check();
  const actors::ApprovalWait wait = actors::approval_wait(sites, options);
  actors::Install install = actors::installation(config, options);
  install.config.model = detail::with_frozen_digests(install.config.model);
  install.rounds = std::max<std::int64_t>(options.rounds, 0);
  state_ = std::make_unique<State>(sites, std::move(install), options, wait);
}

Federation::Federation(Federation&&) noexcept = default;
Federation& Federation::operator=(Federation&&) noexcept = default;
Federation::~Federation() = default;

std::future<RoundResult> Federation::start_round() {
  const State& state = State::of(state_);
  return state.rounds->start_round(state.living(), state.poster());
}

std::future<SiteEvaluations> Federation::start_evaluation(Task task) {
  const State& state = State::of(state_);
  return state.rounds->start_evaluation(task, state.living(), state.poster());
}

void Federation::cancel() {
  const State& state = State::of(state_);
  state.rounds->cancel(state.poster());
}

double Federation::progress() const {
  return State::of(state_).rounds->progress();
}

Plan Federation::model() const {
  return State::of(state_).rounds->model();
}

Checkpoint Federation::checkpoint() {
  return State::of(state_).rounds->checkpoint();
}

void Federation::confirm(std::int64_t round) {
  State::of(state_).rounds->confirm(round);
}

}  // namespace weft
