#include "monitoring/instruments.hpp"

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <weft/prometheus.hpp>
#include <weft/version.hpp>

#include "kernels/memory_usage.hpp"
#include "monitoring/job_metrics.hpp"
#include "monitoring/process_metrics.hpp"

namespace weft::monitoring {
namespace {

using Type = prometheus::MetricType;

struct Description {
  const char* name;
  Type type;
  const char* help;
  const char* label = nullptr;
};

Description describe(Metric metric) {
  using enum Metric;
  using enum Type;
  // clang-format off
  switch (metric) {
    case build_info: return {"weft_build_info", Gauge, "Always 1.", "version"};
    case federations: return {"weft_federations", Gauge, "Federations that are running."};
    case round: return {"weft_round", Gauge, "The last round that counted."};
    case rounds: return {"weft_rounds_total", Counter, "Rounds that have ended.", "outcome"};
    case round_progress: return {"weft_round_progress_ratio", Gauge, "How far the round has come."};
    case last_round_time: return {"weft_last_round_timestamp_seconds", Gauge, "When the last round counted, or else the job began."};
    case round_duration: return {"weft_round_duration_seconds", Histogram, "How long rounds took."};
    case round_sites: return {"weft_round_sites", Gauge, "Sites whose update the last round used."};
    case dropped_sites: return {"weft_dropped_sites_total", Counter, "Times that a site was left out of a round.", "cause"};
    case aggregated_samples: return {"weft_aggregated_samples_total", Counter, "Rows behind the updates that rounds have used."};
    case train_loss: return {"weft_train_loss", Gauge, "The last training loss."};
    case test_loss: return {"weft_test_loss", Gauge, "The loss at the last evaluation."};
    case test_accuracy: return {"weft_test_accuracy_ratio", Gauge, "The accuracy at the last evaluation."};
    case test_auc: return {"weft_test_auc_ratio", Gauge, "The area under the ROC curve at the last evaluation."};
    case test_mean_site_auc: return {"weft_test_mean_site_auc_ratio", Gauge, "The mean of the sites' own areas under the ROC curve at the last evaluation."};
    case gradient_norm: return {"weft_gradient_norm", Gauge, "The 2-norm of the last gradient, or of a round's change to the parameters."};
    case job_epsilon: return {"weft_privacy_epsilon", Gauge, "What the job's models so far reveal of a row."};
    case backward_passes: return {"weft_backward_passes_total", Counter, "Backward passes that have ended.", "outcome"};
    case backward_duration: return {"weft_backward_duration_seconds", Histogram, "How long backward passes took."};
    case parameters_without_gradient: return {"weft_parameters_without_gradient", Gauge, "Parameters that the last pass or job left without a gradient.", "cause"};
    case gradient_faults: return {"weft_gradient_faults_total", Counter, "Times that a pass, a step or a job found a parameter that does not learn.", "cause"};
    case unreachable_functions: return {"weft_unreachable_functions", Gauge, "Functions that the last pass or job did not reach.", "cause"};
    case step_duration: return {"weft_step_duration_seconds", Histogram, "How long the training steps of this process's sites took."};
    case trained_samples: return {"weft_trained_samples_total", Counter, "Rows that this process's sites have trained on."};
    case refusals: return {"weft_refusals_total", Counter, "What this process has refused its peers.", "kind"};
    case spent_epsilon: return {"weft_privacy_spent_epsilon", Gauge, "What all jobs have spent of a dataset's budget.", "dataset"};
    case budget_epsilon: return {"weft_privacy_budget_epsilon", Gauge, "A dataset's privacy budget.", "dataset"};
    case quota_used: return {"weft_quota_used_bytes", Gauge, "What a driver holds of its quota.", "driver"};
    case quota: return {"weft_quota_bytes", Gauge, "The quota of a connected driver.", "driver"};
    case tensors: return {"weft_tensors", Gauge, "Tensors and working buffers in memory.", "device"};
    case tensor_bytes: return {"weft_tensor_bytes", Gauge, "The memory that they take.", "device"};
    case links: return {"weft_links", Gauge, "Links that are up."};
    case certificate_expiry: return {"weft_certificate_expiry_timestamp_seconds", Gauge, "When the first of this process's own certificates ends."};
    case sent_bytes: return {"weft_sent_bytes_total", Counter, "Bytes sent over links.", "peer"};
    case received_bytes: return {"weft_received_bytes_total", Counter, "Bytes received over links.", "peer"};
    case queued_bytes: return {"weft_queued_bytes", Gauge, "What waits to be sent over links."};
    case queued_messages: return {"weft_queued_messages", Gauge, "Messages in the actors' mailboxes.", "lane"};
    case queued_steps: return {"weft_queued_steps", Gauge, "Steps that wait in the nodes' streams."};
    case node_up: return {"weft_node_up", Gauge, "Whether a node of this driver is connected.", "node"};
    case node_busy: return {"weft_node_busy_seconds_total", Counter, "Time that this process's nodes have computed.", "phase"};
    case node_wait: return {"weft_node_wait_seconds_total", Counter, "Time that this process's nodes have waited for a peer's tensors.", "peer"};
    case relayed_bytes: return {"weft_relayed_bytes_total", Counter, "Bytes of tensors that this driver has passed from one node to another."};
    case recoveries: return {"weft_recoveries_total", Counter, "Times that a parallel run has gone back to a checkpoint after losing a node."};
    case queue_jobs: return {"weft_jobs", Gauge, "The jobs that this coordinator holds.", "state"};
    case ended_jobs: return {"weft_jobs_ended_total", Counter, "Jobs that have ended since this coordinator started.", "state"};
    case process_cpu: return {"process_cpu_seconds_total", Counter, "The CPU time that the process has used."};
    case process_resident_memory: return {"process_resident_memory_bytes", Gauge, "The process's resident memory."};
    case process_virtual_memory: return {"process_virtual_memory_bytes", Gauge, "The process's virtual memory."};
    case process_open_fds: return {"process_open_fds", Gauge, "Open file descriptors."};
    case process_max_fds: return {"process_max_fds", Gauge, "The limit on open file descriptors."};
    case process_start_time: return {"process_start_time_seconds", Gauge, "When the process loaded Weft."};
  }
  // clang-format on
  throw Error("a metric has no description");
}

struct Entry : Series {
  virtual prometheus::ClientMetric collect() const = 0;
};

struct CounterEntry final : Entry {
  void add(double amount) override { counter.Increment(amount); }
  prometheus::ClientMetric collect() const override { return counter.Collect(); }

  prometheus::Counter counter;
};

struct GaugeEntry final : Entry {
  // Increment takes no negative amount in prometheus-cpp 1.0.
  void add(double amount) override {
    amount < 0 ? gauge.Decrement(-amount) : gauge.Increment(amount);
  }
  void set(double value) override { gauge.Set(value); }
  prometheus::ClientMetric collect() const override { return gauge.Collect(); }

  prometheus::Gauge gauge;
};

struct HistogramEntry final : Entry {
  void add(double seconds) override { histogram.Observe(seconds); }
  prometheus::ClientMetric collect() const override { return histogram.Collect(); }

  prometheus::Histogram histogram{
      {1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000}};
};

std::unique_ptr<Entry> make_entry(Type type) {
  if (type == Type::Counter) return std::make_unique<CounterEntry>();
  if (type == Type::Gauge) return std::make_unique<GaugeEntry>();
  return std::make_unique<HistogramEntry>();
}

/// Escapes a label value that is not valid UTF-8, since one such byte makes Prometheus reject the
/// whole page.
std::string label_value(const std::string& text) {
  const std::string escaped = fmt::format("{:?}", text);
  return escaped.find("\\x") == std::string::npos ? text : escaped;
}

void record_memory(Device device) {
  const kernels::MemoryUsage& usage = kernels::usage_of(device);
  if (device != cpu() && !usage.opened) return;
  series(Metric::tensors, to_string(device)).set(static_cast<double>(usage.blocks));
  series(Metric::tensor_bytes, to_string(device)).set(static_cast<double>(usage.bytes));
}

/// Whether each job has its own series of this metric.
bool is_by_job(Metric metric) {
  using enum Metric;
  constexpr std::array by_job{round,          rounds,        round_progress,    last_round_time,
                              round_duration, round_sites,   dropped_sites,     aggregated_samples,
                              train_loss,     test_loss,     test_accuracy,     test_auc,
                              job_epsilon,    gradient_norm, test_mean_site_auc};
  return std::ranges::count(by_job, metric) > 0;
}

/// By metric, and then by the value of its label.
using Families = std::map<Metric, std::map<std::string, std::unique_ptr<Entry>, std::less<>>>;

thread_local JobMetrics* current_job = nullptr;

}  // namespace

class JobMetrics {
 public:
  Families families;  ///< Guarded by the registry's mutex.
};

namespace {

class Registry final : public prometheus::Collectable {
 public:
  std::shared_ptr<JobMetrics> find_job(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(jobs_, [](const auto& job) { return job.second.expired(); });
    std::shared_ptr<JobMetrics> job = jobs_[name].lock();
    if (!job) jobs_[name] = job = std::make_shared<JobMetrics>();
    return job;
  }

  Series& find(Metric metric, std::string_view label) {
    const std::scoped_lock lock(mutex_);
    const bool is_of_job = current_job != nullptr && is_by_job(metric);
    auto& family = (is_of_job ? current_job->families : families_)[metric];
    const std::size_t most = metric == Metric::node_up ? max_node_values : max_label_values;
    if (!family.contains(label) && family.size() >= most) label = "(other)";
    if (const auto known = family.find(label); known != family.end()) return *known->second;
    return *family.emplace(label, make_entry(describe(metric).type)).first->second;
  }

  void list_missing(const std::vector<MissingGradient>& missing, bool replace) {
    const std::scoped_lock lock(mutex_);
    if (replace) missing_.clear();
    for (const MissingGradient& entry : missing) {
      const bool has_room = missing_.size() < max_label_values;
      missing_.insert({has_room ? entry.name : "(other)", has_room ? entry.node : "(other)",
                       std::string(to_string(entry.cause))});
    }
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    series(Metric::build_info, version()).set(1);
    record_process_metrics();
    record_memory(cpu());
    for (int index = 0; index < kernels::max_gpus; ++index) record_memory(cuda(index));

    std::map<Metric, std::vector<prometheus::ClientMetric>> samples;
    const auto collect = [&](const Families& families, const std::string& job) {
      for (const auto& [metric, family] : families) {
        const char* label = describe(metric).label;
        for (const auto& [value, entry] : family) {
          auto& sample = samples[metric].emplace_back(entry->collect());
          if (!job.empty()) sample.label.push_back({"job_id", label_value(job)});
          if (label != nullptr) sample.label.push_back({label, label_value(value)});
        }
      }
    };
    const std::scoped_lock lock(mutex_);
    collect(families_, "");
    for (const auto& [name, known] : jobs_) {
      if (const auto job = known.lock()) collect(job->families, name);
    }

    std::vector<prometheus::MetricFamily> page;
    for (auto& [metric, family] : samples) {
      const Description description = describe(metric);
      page.push_back({description.name, description.help, description.type, std::move(family)});
    }
    if (!missing_.empty()) page.push_back(collect_missing());
    return page;
  }

 private:
  prometheus::MetricFamily collect_missing() const {
    prometheus::MetricFamily family{
        "weft_gradient_missing", "1 for each parameter that does not learn.", Type::Gauge, {}};
    for (const auto& [parameter, node, cause] : missing_) {
      auto& sample = family.metric.emplace_back();
      sample.label = {{"parameter", label_value(parameter)}, {"node", node}, {"cause", cause}};
      sample.gauge.value = 1;
    }
    return family;
  }

  mutable std::mutex mutex_;
  std::set<std::array<std::string, 3>> missing_;  ///< The parameter, its node and the cause.
  Families families_;
  std::map<std::string, std::weak_ptr<JobMetrics>> jobs_;
};

// Never destroyed, since a Cluster with static lifetime may update metrics while the program exits.
const std::shared_ptr<Registry>& registry() {
  static const auto* const only = new std::shared_ptr(std::make_shared<Registry>());
  return *only;
}

}  // namespace

Series& series(Metric metric, std::string_view label) {
  return registry()->find(metric, label);
}

std::shared_ptr<JobMetrics> job_metrics(const std::string& name) {
  return name.empty() ? nullptr : registry()->find_job(name);
}

JobMetricsScope::JobMetricsScope(JobMetrics* job) : outer_(std::exchange(current_job, job)) {}

JobMetricsScope::~JobMetricsScope() {
  current_job = outer_;
}

void list_missing_gradients(const std::vector<MissingGradient>& missing, bool replace) {
  registry()->list_missing(missing, replace);
}

}  // namespace weft::monitoring

std::shared_ptr<prometheus::Collectable> weft::metrics::collectable() {
  return monitoring::registry();
}
