#include "actors/parallel/parallel_run.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>
#include <weft/metrics.hpp>

#include "kernels/philox.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/autograd/observers.hpp"
#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/batch_order.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/predictor.hpp"

namespace weft::actors {
namespace {

using namespace detail;

/// The config as a node gets it. The weights' values follow, for its own stage only.
TrainingConfig without_weights(TrainingConfig config) {
  PlanData model = config.model.data();
  for (auto& weight : model.weights) weight.value.memory.reset();
  config.model = Plan(std::make_shared<const PlanData>(std::move(model)));
  return config;
}

/// The report of a step in which a node was lost.
BackwardReport report_of_loss(BackwardReport report, const std::string& lost) {
  // They go first, so that the edges keep their numbers.
  std::vector<MissingGradient> missing;
  for (const auto& [name, node] : std::exchange(report.parameters, {})) {
    missing.push_back({.name = name, .node = node, .cause = Cause::node_lost, .op_node = lost});
  }
  report.missing.insert(report.missing.begin(), missing.begin(), missing.end());
  return report;
}

void count_pass(const BackwardReport& report, bool committed, double duration) {
  if (const PassWatcher watcher = pass_watcher) watcher(report, committed, duration);
}

}  // namespace

template <class Work>
auto ParallelRun::on_nodes(const Work& work) {
  const Untracked untracked;
  try {
    return work();
  } catch (const StageLoss& loss) {
    throw NodeLostError(loss.what(), report_of_loss(report_, loss.node));
  }
}

ParallelRun::ParallelRun(DriverContext context, const TrainingConfig& config,
                         const ParallelOptions& options)
    : context_(std::move(context)),
      plan_(config, options),
      seed_(options.seed),
      lr_(learning_rate(config.optimizer)) {
  if (options.resume) saved_ = map_parallel_checkpoint(*options.resume, config);
  if (options.trace) trace_.emplace(*options.trace);
}

void ParallelRun::install(const std::vector<Contact>& nodes) {
  const StageLayout& layout = plan_.layout();
  if (nodes.size() != layout.nodes()) {
    throw Error(fmt::format("{} stages times {} replicas need {} nodes, not {}", layout.stages(),
                            layout.replicas, layout.nodes(), nodes.size()));
  }
  std::set<std::string> seen;
  for (const Contact& node : nodes) {
    if (!seen.insert(node.name).second) throw Error("the node " + node.name + " is given twice");
  }
  const Time begin = context_.environment.now();
  group_.reset();
  names_.clear();
  for (const Contact& node : nodes) names_.push_back(node.name);
  report_ = plan_.report(names_);
  monitoring::record_missing_gradients(report_);
  position_ = saved_.position;
  on_nodes([&] { start_stages(nodes); });
  trace_driver("install", begin);
}

void ParallelRun::start_stages(const std::vector<Contact>& nodes) {
  auto group = std::make_unique<StageGroup>(context_, nodes);
  const StageLayout& layout = plan_.layout();
  const TrainingConfig config = without_weights(plan_.config());
  // Both ends must get the same route, also if it is lost meanwhile.
  std::map<std::pair<std::size_t, std::size_t>, Route> routes;
  StageGroup::Requests requests;
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    InstallStage request{group->next_request(), config, plan_.cuts(), layout.replicas, rank};
    for (const std::size_t peer : layout.peers(rank)) {
      const auto [route, is_new] = routes.try_emplace(std::minmax(rank, peer));
      if (is_new) route->second = group->route(rank, peer);
      request.peers.push_back({peer, nodes[peer].name, route->second});
    }
    requests[rank] = std::move(request);
  }
  group->ask(requests);
  load_stages(*group, plan_, saved_.weights);
  group_ = std::move(group);
}

StageGroup& ParallelRun::group() const {
  if (!group_) throw Error("the stages are not installed; call recover() with working nodes");
  return *group_;
}

std::vector<StageReply> ParallelRun::run(std::vector<StageBatch> shares, RunStage request) {
  group().allow(plan_.most_message_bytes(shares[0]));
  request.request = group().next_request();
  request.traces = trace_.has_value();
  StageGroup::Requests requests;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    request.batch = std::move(shares[rank]);
    requests[rank] = request;
  }
  std::vector<StageReply> replies;
  for (auto& [rank, reply] : group().ask(requests)) {
    trace_node(rank, reply);
    replies.push_back(std::move(reply.message));
  }
  return replies;
}

// No node changes a weight before all have their gradients.
ParallelStep ParallelRun::run_step(const Feed::Batch& batch, std::int64_t key, double lr,
                                   TrainingPosition& totals) {
  const Time begin = context_.environment.now();
  const auto duration = [&] { return seconds(context_.environment.now() - begin); };
  std::vector<StageReply> replies;
  try {
    replies = on_nodes([&] { return run(plan_.divide(batch, key), {}); });
  } catch (const NodeLostError& error) {
    count_pass(error.report(), false, duration());
    throw;
  }
  ParallelStep result;
  double squared_norm = 0;
  for (const StageReply& reply : replies) {
    result.loss += reply.loss;
    totals.numerator += reply.numerator;
    totals.denominator += reply.denominator;
    squared_norm += reply.squared_norm;
  }
  UpdateStage update{lr, ++position_.steps};
  if (const std::optional<double> most = plan_.config().clipping.norm) {
    result.gradient_norm = std::sqrt(squared_norm);
    update.scale = std::min(*most / (*result.gradient_norm + clip_norm_epsilon), 1.0);
    metrics::record_gradient_norm(*result.gradient_norm);
  }
  group().tell_all(update);

  metrics::record_loss(result.loss);
  count_pass(report_, true, duration());
  trace_driver(fmt::format("step {}", position_.steps), begin);
  return result;
}

ParallelStep ParallelRun::step(const Dataset& batch) {
  if (batch.size() == 0) throw Error("the batch has no rows");
  const Untracked untracked;
  const auto key = kernels::random_bits(seed_, 0, static_cast<std::uint64_t>(position_.steps));
  TrainingPosition unused;
  const Feed feed(plan_.config().model, plan_.config().loss, batch);
  return run_step(feed(batch), static_cast<std::int64_t>(key), lr_, unused);
}

void ParallelRun::set_lr(double lr) {
  lr_ = not_negative(lr, "lr");
}

Update ParallelRun::train(const RowSource& rows, const Round& round,
                          const ParallelTrainer::OnStep& on_step) {
  if (rows.size() == 0) throw Error("there are no rows to train on");
  const TrainingConfig& config = plan_.config();
  const Feed feed(config.model, config.loss, rows.stored());
  BatchOrder order(config.schedule, rows.size(), round, "home");
  if (position_.round != round.number || position_.round_steps == 0) {
    position_ = {position_.steps, round.number};
  }
  while (position_.round_steps < order.steps()) {
    ParallelStep result;
    {
      const Untracked untracked;
      const std::int64_t step = position_.round_steps;
      const std::vector<std::int64_t> numbers = order.rows(step);
      const std::int64_t key = order.key(step);
      const double lr = config.lr_schedule.at(lr_, schedule_time(round, step, order.steps()));
      result =
          run_step(feed(rows.take(numbers, static_cast<std::uint64_t>(key))), key, lr, position_);
      position_.samples += std::ssize(numbers);
    }
    ++position_.round_steps;
    if (on_step) on_step(result, position_.round_steps, order.steps());
  }
  const TrainingPosition done = std::exchange(position_, {position_.steps, round.number});
  if (done.denominator == 0) return {{}, rows.size(), done.samples};
  return {{},
          rows.size(),
          done.samples,
          done.numerator / done.denominator,
          usable_weight(done.denominator, done.samples)};
}

Evaluation ParallelRun::evaluate(const RowSource& rows, Task task) {
  return on_nodes([&] {
    const TrainingConfig& config = plan_.config();
    const Feed feed(config.model, config.loss, rows.stored());
    if (rows.size() == 0) throw Error("there are no rows to evaluate on");
    const Time begin = context_.environment.now();
    const std::int64_t rows_at_once = evaluation_batch_size(config.model, feed.lengths(1).model);
    const auto microbatches = std::min(4 * plan_.layout().stages(), max_microbatches);
    const std::int64_t stride = rows_at_once * static_cast<std::int64_t>(microbatches);
    std::optional<Evaluation> result;
    for (std::int64_t start = 0; start < rows.size(); start += stride) {
      const RunStage request{
          .evaluate = task, .is_first = start == 0, .is_last = start + stride >= rows.size()};
      const auto key = kernels::random_bits(seed_, 1, static_cast<std::uint64_t>(start));
      const auto shares = plan_.divide_for_evaluation(feed(rows.range(start, stride)),
                                                      static_cast<std::int64_t>(key), rows_at_once);
      result = run(shares, request).back().evaluation;
    }
    if (!result) throw Error("the last stage sent no evaluation");
    trace_driver("evaluate", begin);
    return *result;
  });
}

Plan ParallelRun::model_with(const WeightParts& weights) const {
  PlanData model = plan_.config().model.data();
  model.info.reset();
  for (const auto& [position, parts] : weights) model.weights[position].value = parts[0];
  return Plan(std::make_shared<const PlanData>(std::move(model)));
}

Plan ParallelRun::model() {
  return on_nodes([&] { return model_with(fetch_weights(group(), plan_)); });
}

void ParallelRun::save(const std::filesystem::path& folder) {
  const Time begin = context_.environment.now();
  const std::filesystem::path path = absolute(folder);
  std::error_code error;
  create_directories(path, error);
  if (error)
    throw Error(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  const std::string id = new_checkpoint_id();
  const std::size_t parts = on_nodes([&] { return save_stages(group(), plan_, path, id); });
  save_checkpoint_index(path, id, parts, plan_.config(), position_);
  saved_ = map_parallel_checkpoint(path, plan_.config());
  trace_driver("save", begin);
}

// A node's times are relative to its reply, so the nodes' clocks need not agree.
void ParallelRun::trace_node(std::size_t rank, const StageGroup::Reply& reply) {
  if (!trace_) return;
  const monitoring::TraceFile::Track track = trace_->track_of(names_[rank], reply.arrival);
  for (const auto& [kind, index, begin, end] : reply.message.activities) {
    using enum StageActivity::Kind;
    std::string name = "optimizer";
    if (kind == forward) name = fmt::format("forward {}", index);
    if (kind == backward) name = fmt::format("backward {}", index);
    if (kind == weight_gradients) name = fmt::format("weight gradients {}", index);
    if (kind == sum) name = fmt::format("sum of bucket {}", index);
    if (kind == wait) name = "wait for " + (index < names_.size() ? names_[index] : "a node");
    const bool is_by_microbatch = kind == forward || kind == backward || kind == weight_gradients;
    trace_->add(track, name, begin, end,
                is_by_microbatch ? fmt::format(R"("microbatch":{})", index) : "");
  }
}

void ParallelRun::trace_driver(const std::string& name, Time begin) {
  if (!trace_) return;
  trace_->add(monitoring::TraceFile::own_track(1, begin), name, 0,
              seconds(context_.environment.now() - begin));
  if (const std::string warning = trace_->flush(); !warning.empty())
    log(LogLevel::warning, warning);
}

}  // namespace weft::actors
