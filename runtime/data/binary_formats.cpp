// The names of binary formats that people mistake for tables, texts or arrays.

#include <algorithm>
#include <array>

#include "runtime/data/formats.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

using namespace std::string_view_literals;

/// Identifies a format by its magic bytes at an offset and by its file extension. An empty `bytes`
/// or `extension` matches any file.
struct Signature {
  std::string_view name;
  std::string_view bytes;
  std::string_view extension;
  std::size_t offset = 0;
};

constexpr std::string_view zip = "PK\3\4";
constexpr std::string_view excel = "an Excel workbook (xlsx)";
constexpr std::string_view arrow = "an Arrow or Feather file";
constexpr std::string_view pickle = "a Python pickle";
constexpr std::string_view stata = "a Stata file";
constexpr std::string_view spss = "an SPSS file";
constexpr std::string_view r_data = "an R data file";

/// The first matching signature is used, so the more specific ones come first.
constexpr std::array signatures{
    Signature{"a Parquet file", "PAR1"},
    Signature{"a Parquet file", "PARE"},
    Signature{excel, zip, ".xlsx"},
    Signature{excel, zip, ".xlsm"},
    Signature{"an Excel workbook (xlsb)", zip, ".xlsb"},
    Signature{"a Word document (docx)", zip, ".docx"},
    Signature{"an OpenDocument spreadsheet (ods)",
              "mimetypeapplication/vnd.oasis.opendocument.spreadsheet", "", 30},
    Signature{"an OpenDocument spreadsheet (ods)", zip, ".ods"},
    Signature{excel, "[Content_Types].xml", "", 30},
    Signature{excel, "_rels/", "", 30},
    Signature{excel, "docProps/", "", 30},
    Signature{excel, "xl/", "", 30},
    Signature{"a zip archive of NumPy arrays (npz)", zip, ".npz"},
    Signature{"a zip archive of PyTorch", zip, ".pt"},
    Signature{"a zip archive of PyTorch", zip, ".pth"},
    Signature{"a zip archive, such as .zip, .npz or .pt", zip},
    Signature{"a Word document (doc)", "\xD0\xCF\x11\xE0", ".doc"},
    Signature{"an Excel workbook (xls)", "\xD0\xCF\x11\xE0"},
    Signature{arrow, "ARROW1"},
    Signature{arrow, "FEA1"},
    Signature{arrow, "\xFF\xFF\xFF\xFF", ".arrow"},
    Signature{"an ORC file", "ORC", ".orc"},
    Signature{"an Avro file", "Obj\1"},
    Signature{"an SQLite database", "SQLite format 3"},
    Signature{"a DuckDB database", "DUCK", "", 8},
    Signature{"an Access database", "Standard Jet DB", "", 4},
    Signature{"an Access database", "Standard ACE DB", "", 4},
    Signature{"an HDF5 file", "\x89HDF"},
    Signature{"a NetCDF file", "CDF\1"},
    Signature{"a NetCDF file", "CDF\2"},
    Signature{"a MATLAB file", "MATLAB "},
    Signature{"a NumPy array (npy)", "\x93NUMPY"},
    Signature{pickle, "\x80\2"},
    Signature{pickle, "\x80\3"},
    Signature{pickle, "\x80\4"},
    Signature{pickle, "\x80\5"},
    Signature{"a SAS dataset", "\xC2\xEA\x81\x60", "", 12},
    Signature{"a SAS dataset", "", ".sas7bdat"},
    Signature{"a SAS transport file", "HEADER RECORD*******"},
    Signature{stata, "<stata_dta>"},
    Signature{stata, "", ".dta"},
    Signature{spss, "$FL2"},
    Signature{spss, "$FL3"},
    Signature{r_data, "X\n\0\0"sv},
    Signature{r_data, "RDX2\n"},
    Signature{r_data, "RDX3\n"},
    Signature{"a PDF document", "%PDF-"},
    Signature{"a PNG image", "\x89PNG"},
    Signature{"a JPEG image", "\xFF\xD8\xFF"},
    Signature{"a TIFF image", "II*\0"sv},
    Signature{"a TIFF image", "MM\0*"sv},
    Signature{"a DICOM file", "DICM", "", 128},
    Signature{"a NIfTI file", "n+1\0"sv, "", 344},
    Signature{"compressed with zstd", "\x28\xB5\x2F\xFD"},
    Signature{"compressed with bzip2 (bz2)", "BZh"},
    Signature{"compressed with xz", "\xFD\x37zXZ"},
    Signature{"compressed with LZ4", "\x04\x22\x4D\x18"},
    Signature{"compressed twice with gzip", "\x1F\x8B"},
    Signature{"a 7z archive", "7z\xBC\xAF"},
    Signature{"a RAR archive", "Rar!\x1A"},
    Signature{"a tar archive", "ustar", "", 257},
};

}  // namespace

std::string_view binary_format(std::string_view start, const std::filesystem::path& file) {
  if (is_safetensors(start)) return "a safetensors file";
  const std::string extension = lower_case(file.extension().string());
  const auto* const found = std::ranges::find_if(signatures, [&](const Signature& format) {
    return start.size() >= format.offset && start.substr(format.offset).starts_with(format.bytes) &&
           (format.extension.empty() || format.extension == extension);
  });
  return found == signatures.end() ? "" : found->name;
}

}  // namespace weft::data
