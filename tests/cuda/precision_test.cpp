// A job's precision, from its file to the kernels.

#include "actors/messages/message.hpp"
#include "tests/cuda/support.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

BOOST_FIXTURE_TEST_SUITE(cuda_precision, FreshThread)

BOOST_AUTO_TEST_CASE(a_job_file_rounds_the_products_on_a_gpu_and_not_on_the_cpu) {
  const Scratch scratch;
  save_class_rows(scratch.path());
  const auto train_with = [&](const std::string& keys, const char* device) {
    return run_weft({"train", scratch.write("job.toml", class_job_file + keys), "--overwrite",
                     "--out", scratch / "run", "--device", device});
  };
  for (const std::string how :
       {"federation.rounds = 1\nsimulate = { sites = 1, ", "parallel = { rounds = 1, "}) {
    const auto weights = [&](const std::string& precision, const char* device) {
      const std::string keys = how + "features = 'x.npy', labels = 'y.npy' }\n" + precision;
      BOOST_TEST_REQUIRE(train_with(keys, device).err == "");
      return load_weights(scratch / "run/model.safetensors");
    };
    const Weights exact = weights("", "cpu");
    BOOST_TEST(near(weights("train.precision = 'bfloat16'", "cpu"), exact));
    const Weights rounded = weights("train.precision = 'bfloat16'", "cuda");
    BOOST_TEST(near(rounded, exact, 1e-2));
    // A real GPU may take products this small in float32 all the same.
    if (is_stand_in()) BOOST_TEST(!near(rounded, exact, 1e-5));
  }
  BOOST_TEST(mentions(train_with("train.precision = 'half'\nfederation.rounds = 1", "cpu").err,
                      {"train.precision", "float32", "tf32", "bfloat16", "half"}));
}

BOOST_AUTO_TEST_CASE(another_precision_needs_another_approval) {
  TrainingConfig job = class_job(8);
  const Proposal plain = proposal(job);
  BOOST_TEST(!mentions(plain.text, {"precision"}));
  job.precision = Precision::tf32;
  BOOST_TEST(mentions(proposal(job).text, {"precision: tf32\n"}));
  BOOST_TEST(proposal(job).fingerprint != plain.fingerprint);
}

BOOST_AUTO_TEST_CASE(an_unknown_precision_and_one_under_differential_privacy_are_refused) {
  TrainingConfig job = class_job(8);
  job.precision = Precision::bfloat16;
  Cluster cluster;
  const Node north = cluster.spawn({.name = "north", .datasets = {{"rows", {class_rows(8)}}}});
  BOOST_TEST(fails([&] { Federation({north}, job, {.privacy = Privacy{.noise = 1}}); },
                   {"differential privacy needs the precision float32", "bfloat16"}));
  job.precision =
      static_cast<Precision>(3);  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  BOOST_TEST(fails([&] { actors::unpack(actors::pack(1, actors::Install{job}), actors::itself); },
                   {"the precision is unknown"}));
}

BOOST_AUTO_TEST_SUITE_END()
