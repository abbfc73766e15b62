// What a coordinator and its clients refuse.

#include <weft/authority.hpp>

#include "actors/job/serve/database.hpp"
#include "actors/job/serve/download.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "tests/serve/consortium.hpp"

namespace weft::test {
namespace {

/// Submits as a client other than Weft's own might: with just these bytes as the model, if any.
void submit_as_is(const std::string& address, const std::string& text,
                  const std::string& model = "") {
  RequestClient link(address);
  job::Announcement announcement{{"job", "job.toml", text}};
  if (!model.empty()) announcement.files = {{job::carried_model, model.size()}};
  link.ask(job::encode_submit(announcement));
  if (!model.empty()) link.ask(job::encode_piece(model));
  link.ask(job::encode_request(job::wire::CreateCommit));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(refusals, Consortium)

BOOST_AUTO_TEST_CASE(a_bad_job_is_refused_with_its_file_and_line) {
  start();
  const auto refuses = [&](const Edits& edits, std::initializer_list<std::string_view> parts) {
    return fails([&] { submit("", {}, edits); }, parts);
  };
  BOOST_TEST(refuses({{"batch = 8", "bacth = 8"}}, {"job.toml:17: unknown key \"bacth\""}));
  BOOST_TEST(refuses({{small_model, "file = \"gone.plan\"\n"}}, {"job.toml:3: model.file"}));
  BOOST_TEST(
      refuses({{"[federation]", "[parallel]"}}, {"job.toml:20: parallel cannot be submitted"}));
  BOOST_TEST(fails([&] { submit("'127.0.0.1:1'"); }, {"must be a site's name, not an address"}));
  BOOST_TEST(fails([&] { submit("'north'", {"federation.quorum=2"}); }, {"names fewer sites"}));
  BOOST_TEST(fails([&] { client().job("7"); }, {"there is no job 7"}));
  BOOST_TEST(fails([&] { client().cancel("../7"); }, {"is not a job's id"}));
  BOOST_TEST(client().jobs().empty());
}

BOOST_AUTO_TEST_CASE(a_submission_can_name_no_path_on_the_coordinator) {
  start();
  // Each of these files exists, and would serve its key.
  const Plan model = Job::load(write_job()).inspect().training->model;
  model.save(path("model.plan"));
  save_weights(path("model.safetensors"), model.weights());
  std::filesystem::create_symlink(path("test_x.npy"), path("state/link.npy"));
  for (const std::string& name : {path("test_x.npy"), std::string("../../../test_x.npy"),
                                  std::string("./test_x.npy"), std::string("../../link.npy")}) {
    BOOST_TEST(fails([&] { submit("'north'", {}, {{"test_x.npy", name}}); },
                     {"job.toml:29: evaluate.features cannot be the path", "it has test_x.npy"}));
  }
  const auto refuses = [&](const Edits& edits, std::string_view key) {
    return fails([&] { submit_as_is(options.listen, edited(small_job, edits)); },
                 {key, "may name no path on the coordinator"});
  };
  BOOST_TEST(refuses({{small_model, "file = \"" + path("model.plan") + "\"\n"}}, "model.file"));
  BOOST_TEST(refuses({{small_model, "file = \"../../../model.plan\"\n"}}, "model.file"));
  BOOST_TEST(refuses({{"[train]", "weights = \"" + path("model.safetensors") + "\"\n[train]"}},
                     "model.weights"));
  BOOST_TEST(refuses({{"\"cross_entropy\"", "{ file = \"" + path("model.plan") + "\" }"}},
                     "train.loss.file"));
  BOOST_TEST(refuses({{"[train]", "[data]\ntokenizer = \"" + path("") + "\"\n[train]"}},
                     "data.tokenizer"));

  // Plan::load would find this plan's frozen weights in a folder above the upload.
  detail::save_without_frozen(path("state/part.plan"), model.freeze({"0"}));
  const std::string of_file = edited(small_job, {{small_model, "file = \"model.onnx\"\n"}});
  BOOST_TEST(fails([&] { submit_as_is(options.listen, of_file, scratch.read("state/part.plan")); },
                   {"needs another file for its frozen weights"}));
  BOOST_TEST(client().jobs().empty());
  submit_as_is(options.listen, of_file, scratch.read("model.plan"));
  BOOST_TEST(client().jobs().size() == 1);
}

BOOST_AUTO_TEST_CASE(a_jobs_own_coordinator_and_simulation_are_not_used) {
  start();
  join("north");
  std::string warnings;
  // Neither an address that is in use nor missing files would work.
  const Submission submission{
      .file = write_job({{"\"x.npy\"", "\"gone.npy\""}, {"sites = 3", "sites = 1"}}),
      .set = {"coordinator={ listen = '" + options.listen +
              "', tls = { ca = 'gone', cert = 'gone', key = 'gone' } }"},
      .on_warning = [&](const std::string& text) { warnings += text; }};
  BOOST_TEST(await(client().submit(submission).id, JobState::finished).sites.at(0) == "north");
  BOOST_TEST(mentions(warnings, {"coordinator is ignored"}));
}

BOOST_AUTO_TEST_CASE(the_limits_are_checked_before_an_upload_or_an_allocation) {
  options.limits = {.submission_bytes = 2000, .model_bytes = 100'000, .queued_jobs = 2};
  start();
  RequestClient link(options.listen);
  const auto announce = [&](std::uint64_t bytes) {
    link.ask(job::encode_submit({{"job", "job.toml", small_job}, {{job::carried_model, bytes}}}));
  };
  BOOST_TEST(fails([&] { announce(2000); }, {"too large", "limit is 2000"}));
  BOOST_TEST(fails([&] { announce(UINT64_MAX); }, {"too large"}));
  announce(2);
  BOOST_TEST(fails([&] { link.ask(job::encode_piece("abc")); }, {"more bytes than it announced"}));
  announce(2);
  BOOST_TEST(fails([&] { link.ask(job::encode_request(job::wire::CreateCommit)); },
                   {"fewer bytes than it announced"}));
  BOOST_TEST(fails([&] { link.ask(job::WireBytes(64, 0xff)); }, {"cannot be read"}));
  BOOST_TEST(listing("state/transfers").empty());

  // These weights would take 4 GB.
  const std::string wide = "{ type = 'linear', out = 60000000 }";
  BOOST_TEST(fails([&] { submit("'north'", {}, {{R"({ type = "dropout", p = 0.1 })", wide}}); },
                   {"job.toml:2: model is too large", "limit is 100000 bytes"}));
  BOOST_TEST(fails([&] { submit("'north'", {"model.lora={ rank = 4000, targets = ['5'] }"}); },
                   {"too large"}));

  const std::string first = submit("'north'");
  submit("'north'");
  BOOST_TEST(fails([&] { submit("'north'"); }, {"the queue is full", "2 jobs"}));
  BOOST_TEST(fails([&] { client().remove(first); }, {"has not ended; cancel it first"}));
  client().cancel(first);
  submit("'north'");
}

BOOST_AUTO_TEST_CASE(only_a_submitter_submits_and_manages_only_its_own_jobs) {
  const Authority authority = Authority::create(path("ca"));
  const auto issue = [&](const std::string& name, CertificateRole role) {
    return authority.issue(name, role, scratch.path());
  };
  options.cluster.tls = issue("hub", CertificateRole::coordinator);
  options.operators = {"olga"};
  start();
  const auto as = [&](const std::string& name, CertificateRole role) {
    return CoordinatorClient(options.listen, {.tls = issue(name, role)});
  };
  const Submission submission{.file = write_job()};
  BOOST_TEST(fails([&] { as("north", CertificateRole::site).submit(submission); }, {"submitter"}));
  BOOST_TEST(fails([&] { as("otto", CertificateRole::observer).jobs(); }, {"submitter"}));
  BOOST_CHECK_THROW(client().submit(submission), Error);

  const CoordinatorClient ada = as("ada", CertificateRole::submitter);
  const CoordinatorClient bob = as("bob", CertificateRole::submitter);
  const std::string id = ada.submit(submission).id;
  BOOST_TEST_REQUIRE(bob.jobs().size() == 1);
  BOOST_TEST(bob.job(id).submitter == "ada");
  BOOST_TEST(fails([&] { bob.cancel(id); }, {"belongs to ada"}));
  BOOST_TEST(fails([&] { bob.log(id); }, {"belongs to ada"}));
  BOOST_TEST(fails([&] { bob.fetch(id, path("out")); }, {"belongs to ada"}));
  as("olga", CertificateRole::submitter).cancel(id);
  BOOST_TEST(ada.job(id).reason == "by olga");
  BOOST_TEST(bob.job(id).reason.empty());
  BOOST_TEST(fails([&] { bob.remove(id); }, {"belongs to ada"}));
  CoordinatorClient(options.listen, {.tls = options.cluster.tls}).remove(id);
}

BOOST_AUTO_TEST_CASE(a_fetch_writes_only_into_its_folder_whatever_it_is_sent) {
  const std::string before = listing("");
  const auto fetch = [&](const std::string& name, const std::string& bytes) {
    const std::vector<job::RequestAnswer> answers{{.files = {{name, 2}}}, {}, {.bytes = bytes}};
    std::size_t next = 0;
    job::download_run([&](const auto&) { return answers.at(next++); }, path("out"));
  };
  for (const std::string& name : std::vector<std::string>{
           "../escaped", "a/../../escaped", path("escaped"), "", ".lock", "a/", {"a\0b", 3}}) {
    BOOST_TEST(fails([&] { fetch(name, "ab"); }, {"names a file that no run's folder has"}));
  }
  BOOST_TEST(fails([&] { fetch("a", "abc"); }, {"another size"}));
  BOOST_TEST(listing("") == before);

  std::filesystem::create_directory(path("out"));
  std::filesystem::create_directory_symlink(scratch.path(), path("out/link"));
  BOOST_TEST(fails([&] { fetch("link/escaped", "ab"); }, {"already holds"}));
  fetch("a/b", "ab");
  BOOST_TEST(scratch.read("out/a/b") == "ab");
  BOOST_TEST(listing("out") == "a link");
}

BOOST_AUTO_TEST_CASE(a_state_folder_is_private_and_has_one_coordinator) {
  start();
  using std::filesystem::perms;
  BOOST_TEST((std::filesystem::status(path("state")).permissions() == perms::owner_all));
  const auto start_another = [&] {
    Coordinator({.listen = "127.0.0.1:0", .state = path("state")});
  };
  BOOST_TEST(fails(start_another, {"in use by another coordinator"}));
  submit("'north'");
  hub.reset();
  job::Database(path("state/queue.sqlite")).run_script("PRAGMA user_version = 2");
  BOOST_TEST(fails(start_another, {"has version 2"}));
  std::filesystem::remove(path("state/queue.sqlite"));
  BOOST_TEST(fails(start_another, {"there is no queue.sqlite"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
