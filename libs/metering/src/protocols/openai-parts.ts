import { type Fields, fieldsOf } from '../fields.js';
import { audioPart, filePart, IMAGE, LINKED, type Media } from '../request/prompt-size.js';

/** The parts of a prompt that are not text, in Chat and in Responses. */
export function readPart(part: Fields): Media | undefined {
  switch (part.type) {
    case 'image_url':
    case 'input_image':
    case 'computer_screenshot':
    case 'image_generation_call':
      return IMAGE;
    case 'input_audio':
      return audioPart(fieldsOf(part.input_audio).data);
    case 'output_audio':
      return audioPart(part.data);
    case 'file':
    case 'input_file':
      return filePart(fieldsOf(part.file ?? part).file_data);
    case 'item_reference':
    case 'document_url':
    case 'audio_url':
    case 'video_url':
    case 'input_video':
    case 'input_video_reference':
      return LINKED;
    default:
      // A video's frames and sound have no type.
      return part.image_url ? IMAGE : part.audio_url ? LINKED : undefined;
  }
}

/** Undefined if the request leaves the effort to the model. */
export const reasonsAt = (effort: unknown): boolean | undefined =>
  effort ? effort !== 'none' && effort !== 'minimal' : undefined;
