#include <fmt/core.h>

#include <weft/parallel.hpp>

#include "actors/cluster/scheduler_handle.hpp"
#include "actors/parallel/parallel_run.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace {

std::vector<actors::Contact> contacts_of(const std::vector<Node>& nodes,
                                         const actors::Runtime& runtime) {
  std::vector<actors::Contact> contacts;
  for (const Node& node : nodes) {
    if (node.state()->runtime.get() != &runtime) {
      throw Error(fmt::format("{} belongs to another cluster", node.name()));
    }
    contacts.push_back(node.state()->contact());
  }
  return contacts;
}

std::shared_ptr<actors::Runtime> runtime_of(const std::vector<Node>& nodes) {
  if (nodes.empty()) throw Error("parallel training needs at least one node");
  return nodes[0].state()->runtime;
}

}  // namespace

struct ParallelTrainer::State {
  State(const std::vector<Node>& given, const TrainingConfig& config,
        const ParallelOptions& options)
      : runtime(runtime_of(given)),
        nodes(given),
        run({runtime->home(), *runtime, runtime->driver().dispatcher()}, config, options) {}

  std::shared_ptr<actors::Runtime> runtime;
  std::vector<Node> nodes;  ///< The cluster remembers why a node was lost while it has a handle.
  actors::ParallelRun run;
};

ParallelTrainer::ParallelTrainer(const std::vector<Node>& nodes, const TrainingConfig& config,
                                 const ParallelOptions& options)
    : state_(std::make_unique<State>(nodes, config, options)) {
  for (const std::string& warning : warnings()) {
    if (options.logs_warnings) detail::log(LogLevel::warning, warning);
  }
  recover(nodes);
}

ParallelTrainer::ParallelTrainer(ParallelTrainer&&) noexcept = default;
ParallelTrainer& ParallelTrainer::operator=(ParallelTrainer&&) noexcept = default;
ParallelTrainer::~ParallelTrainer() = default;

std::vector<ParallelStage> ParallelTrainer::stages() const {
  return state_->run.stages();
}

const std::vector<std::string>& ParallelTrainer::warnings() const {
  return state_->run.warnings();
}

const BackwardReport& ParallelTrainer::report() const {
  return state_->run.report();
}

ParallelStep ParallelTrainer::step(const Dataset& batch) {
  return state_->run.step(batch);
}

std::int64_t ParallelTrainer::steps() const {
  return state_->run.steps();
}

double ParallelTrainer::lr() const {
  return state_->run.lr();
}

void ParallelTrainer::set_lr(double lr) {
  state_->run.set_lr(lr);
}

Update ParallelTrainer::train(const RowSource& rows, const Round& round, const OnStep& on_step) {
  return state_->run.train(rows, round, on_step);
}

Evaluation ParallelTrainer::evaluate(const RowSource& rows, Task task) {
  return state_->run.evaluate(rows, task);
}

Plan ParallelTrainer::model() {
  return state_->run.model();
}

void ParallelTrainer::save(const std::filesystem::path& folder) {
  state_->run.save(folder);
}

Plan ParallelTrainer::saved_model() const {
  return state_->run.saved_model();
}

void ParallelTrainer::recover(const std::vector<Node>& nodes) {
  const std::vector<actors::Contact> contacts = contacts_of(nodes, *state_->runtime);
  state_->nodes = nodes;
  state_->run.install(contacts);
}

}  // namespace weft
