#include "actors/job/serve/request_codec.hpp"

#include <algorithm>
#include <charconv>

#include "actors/job/common/text.hpp"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::job {
namespace {

using flatbuffers::FlatBufferBuilder;

/// An answer takes no more entries once it has this size. An entry is far smaller than the rest.
constexpr std::size_t full_answer_bytes = max_request_bytes / 2;

template <class Table>
const Table& verified_root(std::span<const std::uint8_t> bytes, const char* what) {
  if (const Table* root = detail::verified<Table>(bytes)) return *root;
  throw Error(std::string(what) + " cannot be read; do both ends run the same version of Weft?");
}

/// Copies the strings of one buffer. Many entries could point to the same long string.
class WireStrings {
 public:
  std::string operator()(const flatbuffers::String* text) {
    taken_ += sizeof(std::uint32_t) + text->size();
    if (taken_ > max_request_bytes) throw Error("a message has more text than bytes");
    return text->str();
  }

  std::vector<std::string> operator()(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* list) {
    std::vector<std::string> texts;
    for (const flatbuffers::String* text : *list) texts.push_back((*this)(text));
    return texts;
  }

 private:
  std::size_t taken_ = 0;
};

WireBytes finished_bytes(const FlatBufferBuilder& builder) {
  return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
}

auto byte_vector(FlatBufferBuilder& builder, std::string_view bytes) {
  return builder.CreateVector(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
}

std::chrono::sys_seconds decode_time(std::int64_t seconds) {
  constexpr std::int64_t year_9999 = 253'370'764'800;
  if (seconds < 0 || seconds > year_9999) throw Error("a time is out of range");
  return std::chrono::sys_seconds(std::chrono::seconds(seconds));
}

auto encode_entry(FlatBufferBuilder& builder, const JobInfo& job) {
  std::vector<std::string> sites = job.sites;
  sites.resize(std::min(sites.size(), max_named_sites));
  std::vector<flatbuffers::Offset<wire::Approval>> approvals;
  for (const auto& [site, request] : job.awaiting_approval) {
    if (approvals.size() == max_named_sites) break;
    approvals.push_back(wire::CreateApproval(builder, builder.CreateString(site),
                                             builder.CreateString(request.substr(0, 64))));
  }
  flatbuffers::Optional<std::int64_t> ended;
  if (job.ended) ended = job.ended->time_since_epoch().count();
  return wire::CreateJobInfo(builder, job_number(job.id), builder.CreateString(job.name),
                             builder.CreateString(job.submitter),
                             static_cast<wire::State>(job.state), builder.CreateString(job.reason),
                             builder.CreateString(job.dataset),
                             builder.CreateVectorOfStrings(sites), builder.CreateVector(approvals),
                             builder.CreateString(job.part), job.round, job.rounds,
                             job.submitted.time_since_epoch().count(), ended);
}

auto encode_entry(FlatBufferBuilder& builder, const JobLogLine& line) {
  return wire::CreateLogLine(builder, line.number, line.time.time_since_epoch().count(),
                             static_cast<std::uint8_t>(line.level),
                             builder.CreateString(line.text));
}

auto encode_entry(FlatBufferBuilder& builder, const RunFileEntry& file) {
  return wire::CreateRunFile(builder, builder.CreateString(file.path), file.bytes);
}

template <class Entry>
auto encode_entries(FlatBufferBuilder& builder, const std::vector<Entry>& entries) {
  std::vector<decltype(encode_entry(builder, entries[0]))> encoded;
  for (const Entry& entry : entries) {
    if (builder.GetSize() >= full_answer_bytes) break;
    encoded.push_back(encode_entry(builder, entry));
  }
  return builder.CreateVector(encoded);
}

JobInfo decode_job_info(const wire::JobInfo& job, WireStrings& text) {
  if (job.state() > wire::State::MAX || job.id() < 1) throw Error("a job's state or id is invalid");
  JobInfo info{.id = std::to_string(job.id()),
               .name = text(job.name()),
               .submitter = text(job.submitter()),
               .state = static_cast<JobState>(job.state()),
               .reason = text(job.reason()),
               .dataset = text(job.dataset()),
               .sites = text(job.sites()),
               .part = text(job.part()),
               .round = job.round(),
               .rounds = job.rounds(),
               .submitted = decode_time(job.submitted())};
  for (const wire::Approval* approval : *job.awaiting_approval()) {
    info.awaiting_approval[text(approval->site())] = text(approval->request());
  }
  if (const auto ended = job.ended()) info.ended = decode_time(*ended);
  return info;
}

}  // namespace

WireBytes encode_submit(const Announcement& announcement) {
  const JobText& job = announcement.job;
  FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<wire::CarriedFile>> files;
  for (const auto& [kind, bytes] : announcement.files) {
    const bool overrides = (kind == carried_model && job.overrides_model) ||
                           (kind == carried_loss && job.overrides_loss);
    files.push_back(
        wire::CreateCarriedFile(builder, static_cast<wire::FileKind>(kind), bytes, overrides));
  }
  const auto submit = wire::CreateSubmit(
      builder, builder.CreateString(job.name), builder.CreateString(job.file_name),
      builder.CreateString(job.text), builder.CreateVectorOfStrings(job.set),
      builder.CreateVectorOfStrings(job.unset), builder.CreateVector(files));
  builder.Finish(wire::CreateRequest(builder, wire::Body::Submit, submit.Union()));
  return finished_bytes(builder);
}

WireBytes encode_piece(std::string_view bytes) {
  FlatBufferBuilder builder(bytes.size() + 256);
  const auto piece = wire::CreatePiece(builder, byte_vector(builder, bytes));
  builder.Finish(wire::CreateRequest(builder, wire::Body::Piece, piece.Union()));
  return finished_bytes(builder);
}

const wire::Request& decode_request(std::span<const std::uint8_t> bytes) {
  return verified_root<wire::Request>(bytes, "the request");
}

Announcement decode_submit(const wire::Submit& submit) {
  WireStrings text;
  Announcement announcement{{text(submit.name()), text(submit.file_name()), text(submit.text()),
                             text(submit.set()), text(submit.unset())}};
  for (const wire::CarriedFile* file : *submit.files()) {
    const auto kind = static_cast<CarriedKind>(std::min(file->kind(), wire::FileKind::MAX));
    if (file->kind() > wire::FileKind::MAX ||
        std::ranges::count(announcement.files, kind, &Announcement::File::kind) > 0) {
      throw Error(
          "a submission may carry one model, one file of weights, one loss and one "
          "tokenizer, and no other file");
    }
    announcement.files.push_back({kind, file->bytes()});
    if (kind == carried_model) announcement.job.overrides_model = file->overrides();
    if (kind == carried_loss) announcement.job.overrides_loss = file->overrides();
  }
  return announcement;
}

WireBytes encode_answer(const RequestAnswer& answer) {
  FlatBufferBuilder builder;
  const auto jobs = encode_entries(builder, answer.jobs);
  const auto lines = encode_entries(builder, answer.lines);
  const auto files = encode_entries(builder, answer.files);
  const auto bytes = answer.bytes.empty() ? 0 : byte_vector(builder, answer.bytes);
  builder.Finish(wire::CreateAnswer(builder, jobs, lines, files, bytes));
  return finished_bytes(builder);
}

RequestAnswer decode_answer(std::span<const std::uint8_t> bytes) {
  const auto& table = verified_root<wire::Answer>(bytes, "the coordinator's answer");
  WireStrings text;
  RequestAnswer answer;
  if (const auto* jobs = table.jobs()) {
    for (const wire::JobInfo* job : *jobs) answer.jobs.push_back(decode_job_info(*job, text));
  }
  if (const auto* lines = table.lines()) {
    for (const wire::LogLine* line : *lines) {
      const auto level = std::min(line->level(), static_cast<std::uint8_t>(LogLevel::error));
      answer.lines.push_back({line->number(), decode_time(line->time()),
                              static_cast<LogLevel>(level), text(line->text())});
    }
  }
  if (const auto* files = table.files()) {
    for (const wire::RunFile* file : *files) {
      answer.files.push_back({text(file->path()), file->bytes()});
    }
  }
  if (const auto* part = table.bytes()) {
    answer.bytes.assign(reinterpret_cast<const char*>(part->data()), part->size());
  }
  return answer;
}

JobNumber job_number(const std::string& id) {
  JobNumber number = 0;
  const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), number);
  if (error != std::errc() || end != id.data() + id.size() || number < 1) {
    throw Error(quote(id) + " is not a job's id; weft jobs lists them");
  }
  return number;
}

}  // namespace weft::job
