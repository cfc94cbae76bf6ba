/** A key in each of its forms. */
export interface NamedKey {
  /** As the user's functions know it. */
  readonly given: unknown;
  readonly stored: string;
  /** For events and errors: as given, unless it may be a secret. */
  readonly shown: string;
  /** The address among its parts, if it has several. The stored form of a long key does not show that. */
  readonly address?: string | undefined;
}
