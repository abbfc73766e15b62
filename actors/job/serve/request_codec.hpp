#pragma once

// The requests and answers of schema/queue.fbs. A decoder throws an Error for any bytes that are
// not valid, and takes no more memory than a few times their size.

#include <span>

#include "actors/job/serve/run_snapshot.hpp"
#include "actors/job/serve/submitted_job.hpp"
#include "queue_generated.h"

namespace weft::job {

namespace wire = schema::queue;

using WireBytes = std::vector<std::uint8_t>;

/// The most bytes of a file in one request or answer.
inline constexpr std::size_t piece_bytes = max_request_bytes - 1024;

/// A Submit: the job, and the files that will follow.
struct Announcement {
  struct File {
    CarriedKind kind = carried_model;
    std::uint64_t bytes = 0;
  };

  JobText job;
  std::vector<File> files;  ///< At most one of each kind.
};

struct RequestAnswer {
  std::vector<JobInfo> jobs;
  std::vector<JobLogLine> lines;
  std::vector<RunFileEntry> files;
  std::string bytes;
};

/// A request whose body `create` makes from the arguments, such as wire::CreateGetJob.
template <class Body, class... Parameters, class... Arguments>
WireBytes encode_request(flatbuffers::Offset<Body> (*create)(flatbuffers::FlatBufferBuilder&,
                                                             Parameters...),
                         const Arguments&... arguments) {
  flatbuffers::FlatBufferBuilder builder;
  const auto body = create(builder, arguments...).Union();
  builder.Finish(wire::CreateRequest(builder, wire::BodyTraits<Body>::enum_value, body));
  return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
}

WireBytes encode_submit(const Announcement& announcement);
WireBytes encode_piece(std::string_view bytes);
/// The result points into `bytes`.
const wire::Request& decode_request(std::span<const std::uint8_t> bytes);
Announcement decode_submit(const wire::Submit& submit);

/// Leaves out the last jobs, lines and files if they do not fit. The client asks for them next.
WireBytes encode_answer(const RequestAnswer& answer);
RequestAnswer decode_answer(std::span<const std::uint8_t> bytes);

/// Throws unless the id is a positive number.
JobNumber job_number(const std::string& id);

}  // namespace weft::job
