#pragma once

#include <boost/test/unit_test.hpp>
#include <memory>
#include <weft/coordinator.hpp>
#include <weft/files.hpp>
#include <weft/job.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft {

inline std::ostream& operator<<(std::ostream& out, JobState state) {
  return out << to_string(state);
}

}  // namespace weft

namespace weft::test {

/// A coordinator in this process, and sites that join it over loopback. Its jobs are small_job,
/// whose test files it publishes.
struct Consortium : Workspace {
  Consortium() {
    for (const char* name : {"test_x.npy", "test_y.npy"}) options.published[name] = path(name);
  }

  /// Starts the coordinator, or starts it again at the same address.
  void start() {
    hub.reset();
    options.listen = hub.emplace(options).address();
  }

  CoordinatorClient client() const { return CoordinatorClient(options.listen); }

  /// Unless the site `trusts` the coordinator, its owner must approve each job.
  Site join(const std::string& name, bool trusts = true, const std::string& dataset = "bands") {
    SiteConfig config;
    config.name = name;
    config.join = options.listen;
    config.state_dir = path(name);
    if (trusts) config.trust = {"home"};
    config.datasets.emplace(dataset, PublishedDataset{load_dataset(path("x.npy"), path("y.npy"))});
    auto& cluster = sites[name] = std::make_unique<Cluster>(ClusterOptions{.threads = 1});
    return cluster->serve(config);
  }

  /// Submits small_job for the sites of a TOML list, such as "'north', 'south'".
  std::string submit(const std::string& names, std::vector<std::string> set = {},
                     const Edits& edits = {}) const {
    if (!names.empty()) set.push_back("federation.sites=[" + names + "]");
    return client().submit({.file = write_job(edits), .set = set}).id;
  }

  /// Waits until the job is in that state, for a reason that holds `part`.
  JobInfo await(const std::string& id, JobState state, const std::string& part = "") const {
    JobInfo job;
    eventually([&] {
      job = client().job(id);
      return has_ended(job.state) ||
             (job.state == state && job.reason.find(part) != std::string::npos);
    });
    BOOST_TEST_INFO_SCOPE("job " << id << ": " << job.reason);
    BOOST_TEST_REQUIRE(job.state == state);
    BOOST_TEST_REQUIRE(mentions(job.reason, {part}));
    return job;
  }

  /// Waits until the job has saved that many more rounds.
  void await_rounds(const std::string& id, std::int64_t count = 1) const {
    const std::int64_t goal = client().job(id).round + count;
    JobInfo job;
    eventually([&] {
      job = client().job(id);
      return job.round >= goal || has_ended(job.state);
    });
    BOOST_TEST_REQUIRE(job.round >= goal,
                       "job " << id << " is " << job.state << ": " << job.reason);
  }

  std::string log_of(const std::string& id) const {
    std::string text;
    for (const JobLogLine& line : client().log(id)) text += line.text + '\n';
    return text;
  }

  /// The bytes of a finished job's weights.
  std::string weights_of(const std::string& id) const {
    await(id, JobState::finished);
    client().fetch(id, path("run-" + id));
    return scratch.read("run-" + id + "/model.safetensors");
  }

  CoordinatorOptions options{.listen = "127.0.0.1:0", .state = path("state")};
  std::map<std::string, std::unique_ptr<Cluster>> sites;
  std::optional<Coordinator> hub;
};

inline const std::vector<std::string> for_ever{"federation.rounds=1000000"};

}  // namespace weft::test
