// What a lasting coordinator reads from its clients, and a client from the coordinator.

#include <weft/nn.hpp>

#include "actors/job/serve/download.hpp"
#include "actors/job/serve/job_requests.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;
namespace wire = job::wire;

/// Each message follows two bytes that give its length.
std::string joined_messages(const std::vector<job::WireBytes>& messages) {
  std::string input;
  for (const job::WireBytes& message : messages) {
    input += byte(message.size() % 256) + byte(message.size() / 256);
    input.append(message.begin(), message.end());
  }
  return input;
}

job::WireBytes take_message(std::string_view& input) {
  const std::size_t low = take_byte(input);
  const std::string_view bytes = input.substr(0, low + (std::size_t{256} * take_byte(input)));
  input.remove_prefix(bytes.size());
  return {bytes.begin(), bytes.end()};
}

Seeds queue_seeds() {
  const std::string rest = R"(
[train]
dataset = "rows"
loss = "cross_entropy"
optimizer = { type = "sgd" }
[federation]
rounds = 2
sites = ["north"]
)";
  nn::Linear layer(2, 2);
  trace(layer, Port{"x", {batch, 2}}).save(scratch() / "seed.plan");
  const std::string plan = scratch().read("seed.plan");
  const job::JobText of_layers{
      "a",
      "a.toml",
      "[model]\ninput = [2]\nlayers = [{ type = \"linear\", out = 2 }]" + rest,
      {"seed=1"}};
  const job::JobText of_file{"b", "b.toml", "[model]\nfile = \"m.plan\"" + rest};
  const JobInfo info{.id = "1", .sites = {"north"}, .awaiting_approval = {{"north", "0a"}}};
  return {
      byte(0) +
          joined_messages({job::encode_submit({of_layers}), job::encode_request(wire::CreateCommit),
                           job::encode_request(wire::CreateListJobs, 0),
                           job::encode_request(wire::CreateGetJob, 1),
                           job::encode_request(wire::CreateReadLog, 1, 0),
                           job::encode_request(wire::CreateCancelJob, 1),
                           job::encode_request(wire::CreateOpenRun, 1),
                           job::encode_request(wire::CreateListFiles, 0),
                           job::encode_request(wire::CreateReadFile, 0, 1),
                           job::encode_request(wire::CreateDeleteJob, 1)}),
      byte(0) + joined_messages({job::encode_submit({of_file, {{job::carried_model, plan.size()}}}),
                                 job::encode_piece(plan), job::encode_request(wire::CreateCommit)}),
      byte(1) + joined_messages({job::encode_answer({{info}, {{1}}, {{"folds/1/a", 2}}}),
                                 job::encode_answer({}), job::encode_answer({.bytes = "ab"})})};
}

/// Returns whether each request was answered.
bool answer_as_coordinator(std::string_view input) {
  static const Cluster no_sites({.threads = 1});
  const job::TemporaryFolder place(scratch().path());
  const CoordinatorOptions options{
      .listen = "127.0.0.1:0",
      .state = place.path() / "state",
      .limits = {.submission_bytes = 1 << 16, .model_bytes = 1 << 16, .queued_jobs = 4}};
  const job::JobReader reader(options);
  const job::StateFolder folder(options.state);
  job::JobStore store(folder, options.limits.log_lines);
  job::SiteDirectory directory({});
  job::JobQueue queue(options, folder, store, reader, no_sites, directory);
  job::JobRequests requests(options, folder, store, reader, queue);

  const Requester client{.name = "ada", .connection = 1};
  bool all_answered = !input.empty();
  while (!input.empty()) {
    const job::WireBytes request = take_message(input);
    const SmallMachine machine;
    all_answered &= succeeds([&] {
      const job::WireBytes answer = requests.answer(client, request);
      require(succeeds([&] { job::decode_answer(answer); }), "an answer can be read");
    });
    // No job runs without sites, so this gives the first something to fetch.
    if (fs::exists(folder.job(1)) && fs::create_directory(folder.run(1))) {
      job::append_to(folder.run(1) / "report.html", "text");
    }
  }
  requests.close(client);
  require(fs::is_empty(folder.temporary()), "a connection leaves no file behind");
  return all_answered;
}

bool fetch_as_client(std::string_view input) {
  const job::TemporaryFolder place(scratch().path());
  const bool has_fetched = succeeds([&] {
    job::download_run([&](const auto&) { return job::decode_answer(take_message(input)); },
                      place.path() / "out");
  });
  for (const fs::directory_entry& entry : fs::directory_iterator(place.path())) {
    require(has_fetched && entry.path().filename() == "out", "a fetch writes only to its folder");
  }
  return has_fetched;
}

bool read_queue_messages(std::string_view input) {
  return take_byte(input) % 2 == 0 ? answer_as_coordinator(input) : fetch_as_client(input);
}

}  // namespace

const Target queue_requests{"queue", queue_seeds, read_queue_messages};

}  // namespace weft::fuzz
