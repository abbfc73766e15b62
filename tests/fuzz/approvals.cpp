// The files in which a site keeps its owner's approvals.

#include "actors/node/policy/approval_files.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

Seeds seeds() {
  return {actors::to_json({.driver = "hub",
                           .authenticated = true,
                           .dataset = "patients",
                           .fingerprint = std::string(64, 'a'),
                           .time = "2026-03-02T09:14:07Z",
                           .review = "Who asks\n  hub\n",
                           .details = "batch: 64\n"})};
}

bool read_request(std::string_view input) {
  const std::string written = actors::to_json(actors::read_approval_request(input));
  require(actors::to_json(actors::read_approval_request(written)) == written,
          "a request that is written again stays the same");
  return true;
}

}  // namespace

const Target approvals{"approvals", seeds, read_request};

}  // namespace weft::fuzz
